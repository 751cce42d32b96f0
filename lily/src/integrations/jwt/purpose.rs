//! What a token is for. An issuer signs many kinds with one key, and only some may sign a user in.

use jsonwebtoken::TokenData;
use serde_json::{Map, Value};

use super::JwtConfig;

pub(super) type Claims = Map<String, Value>;

/// What issuers call an access token, or a token of no special type.
const ACCESS_TYPES: [&str; 6] = ["jwt", "jose", "at+jwt", "bearer", "access", "access_token"];
/// The claims in which Keycloak, Cognito and Django's Simple JWT state a token's type.
const TYPE_CLAIMS: [&str; 3] = ["typ", "token_use", "token_type"];
/// The member of `events` that makes an OpenID Connect logout token, whose `typ` is optional.
const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";

pub(super) fn is_for(audience: &str, claims: &Claims, config: &JwtConfig) -> bool {
    claims.get(&config.audience_claim).is_some_and(|claim| names(claim, audience))
}

/// Whether the claim is `audience`, or a list that holds it.
pub(super) fn names(claim: &Value, audience: &str) -> bool {
    match claim {
        Value::Array(named) => named.iter().any(|name| name == audience),
        name => name == audience,
    }
}

/// Whether the token is valid only with proof that its sender holds a key, as with DPoP or mutual TLS.
pub(super) fn is_bound_to_a_key(claims: &Claims) -> bool {
    claims.get("cnf").is_some_and(|confirmation| !confirmation.is_null())
}

/// Whether every type that the token states, in its header or in a claim, is one that may sign in.
pub(super) fn may_sign_in(token: &TokenData<Claims>, config: &JwtConfig) -> bool {
    let TokenData { header, claims } = token;
    let text = |claim: &str| claims.get(claim).and_then(Value::as_str);
    // Applications use the `type` claim for many other things, so only the value `refresh` counts as a token type.
    let refresh = text("type").filter(|kind| kind.eq_ignore_ascii_case("refresh"));
    let logout = claims.get("events").and_then(|events| events.get(LOGOUT_EVENT));
    let mut stated = (TYPE_CLAIMS.into_iter().filter_map(text))
        .chain(header.typ.as_deref())
        .chain(refresh)
        .chain(logout.map(|_| "logout+jwt"));
    stated.all(|kind| {
        let extra = config.extra_types.iter().map(String::as_str);
        let mut allowed = ACCESS_TYPES.into_iter().chain(extra);
        allowed.any(|allowed| subtype(allowed).eq_ignore_ascii_case(subtype(kind)))
    })
}

/// A `typ` is a media type, whose `application/` may be left out.
fn subtype(kind: &str) -> &str {
    match kind.split_once('/') {
        Some((top, subtype)) if top.eq_ignore_ascii_case("application") => subtype,
        _ => kind,
    }
}
