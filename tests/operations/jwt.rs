use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use lily::jwt::{Jwt, JwtConfig, Tokens};
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, ms, until};
use rcgen::KeyPair;
use serde_json::{Value, json};

const SECRET: &str = "thirty-two bytes, or a few more than that";

#[derive(serde::Deserialize)]
struct User {
    sub: String,
    #[serde(default)]
    roles: Vec<String>,
}

impl Principal for User {
    fn id(&self) -> &str {
        &self.sub
    }

    fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|held| held == role)
    }
}

#[controller]
struct Me;

#[controller(group = "jwt")]
#[guard(Jwt<User>)]
impl Me {
    #[get("/me")]
    async fn name(&self, user: Local<User>) -> String {
        user.sub.clone()
    }

    #[get("/refunds")]
    #[guard(RequireRole::new("clerk"))]
    async fn refunds(&self) {}
}

#[controller]
struct Resets(Arc<Tokens>);

#[controller(group = "jwt")]
impl Resets {
    #[get("/reset/{token}")]
    async fn reset(&self, token: String, cancellation: ExecutionCancellation) -> Result<String> {
        Ok(self.0.verify_for::<User>("reset", &token, &cancellation).await?.sub)
    }
}

#[controller]
struct Unguarded;

#[controller(group = "roles")]
impl Unguarded {
    #[get("/refunds")]
    #[guard(RequireRole::new("clerk"))]
    async fn refunds(&self) {}
}

#[service(group = "issuer")]
struct Published {
    /// With `None`, the issuer fails.
    #[init]
    keys: Mutex<Option<Vec<Value>>>,
    #[init]
    fetches: AtomicUsize,
}

#[controller]
struct Issuer(Arc<Published>);

#[controller(group = "issuer")]
impl Issuer {
    #[get("/keys")]
    async fn keys(&self) -> Option<Json<Value>> {
        self.0.fetches.fetch_add(1, Relaxed);
        self.0.keys.lock().unwrap().clone().map(|keys| Json(json!({ "keys": keys })))
    }
}

struct Signer(Header, EncodingKey);

impl Signer {
    fn with_secret(algorithm: Algorithm, secret: &str) -> Self {
        Self(Header::new(algorithm), EncodingKey::from_secret(secret.as_bytes()).unwrap())
    }

    /// With the PEM of its public key.
    fn generate(algorithm: Algorithm, id: &str) -> (Self, String) {
        let (kind, parse): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::RS256 => (&rcgen::PKCS_RSA_SHA256, EncodingKey::from_rsa_pem),
            Algorithm::ES256 => (&rcgen::PKCS_ECDSA_P256_SHA256, EncodingKey::from_ec_pem),
            _ => (&rcgen::PKCS_ED25519, EncodingKey::from_ed_pem),
        };
        let (pair, mut header) = (KeyPair::generate_for(kind).unwrap(), Header::new(algorithm));
        header.kid = Some(id.to_owned());
        (Self(header, parse(pair.serialize_pem().as_bytes()).unwrap()), pair.public_key_pem())
    }

    fn jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.1, self.0.alg).unwrap();
        jwk.common.key_id.clone_from(&self.0.kid);
        json!(jwk)
    }

    /// A valid token, but for `changes`. A null takes a claim out.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "sub": "ada", "iss": "us", "aud": "api", "exp": get_current_timestamp() + 600 });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.0, &claims, &self.1).unwrap()
    }
}

fn guarded(configure: impl FnOnce(&mut JwtConfig)) -> AppBuilder {
    let mut config = JwtConfig::new("us", "api");
    configure(&mut config);
    app("jwt").instance(Arc::new(config))
}

/// Serves with these lines as its `[jwt]` table.
async fn configured(table: &str) -> Served {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[jwt]\n{table}")).unwrap();
    Served::start(Protocol::Http1, app("jwt").config_file(file.path())).await
}

async fn with_secret(more: &str) -> (Served, Arc<Tokens>, Signer) {
    let served = configured(&format!("secret = '{SECRET}'\naudience = 'api'\n{more}")).await;
    let tokens = served.container().get().unwrap();
    (served, tokens, Signer::with_secret(Algorithm::HS256, SECRET))
}

async fn status(served: &Served, target: &str, token: &str) -> u16 {
    let mut client = served.client().await;
    let reply = client.get_with(target, "authorization", &format!("bearer  {token}")).await;
    assert_eq!(reply.status() == 401, reply.header("www-authenticate").is_some());
    reply.status().as_u16()
}

async fn accepts(served: &Served, signer: &Signer) -> bool {
    status(served, "/me", &signer.token(json!({}))).await == 200
}

async fn issuer(protocol: Protocol, keys: Vec<Value>) -> (Served, Arc<Published>) {
    let issuer = Served::start(protocol, app("issuer")).await;
    let published: Arc<Published> = issuer.container().get().unwrap();
    *published.keys.lock().unwrap() = Some(keys);
    (issuer, published)
}

#[tokio::test]
async fn only_a_token_that_is_right_in_every_way_passes() {
    let served =
        Served::start(Protocol::Http1, guarded(|config| config.secret = Some(SECRET.into()))).await;
    let (signer, now) = (Signer::with_secret(Algorithm::HS256, SECRET), get_current_timestamp());
    let valid = signer.token(json!({ "aud": ["other", "api"] }));
    assert_eq!(status(&served, "/me", &valid).await, 200);

    let changes = [
        json!({ "exp": now - 10 }),
        json!({ "nbf": now + 60 }),
        json!({ "aud": "other" }),
        json!({ "iss": "them" }),
        json!({ "exp": null }),
        json!({ "aud": null }),
        json!({ "iss": null }),
        json!({ "sub": null }),
    ];
    let claims = valid.split('.').nth(1).unwrap();
    let forged = [
        // The header is `{"alg":"none"}`.
        format!("eyJhbGciOiJub25lIn0.{claims}."),
        format!("{}.", valid.rsplit_once('.').unwrap().0),
        Signer::with_secret(Algorithm::HS256, "another secret").token(json!({})),
        Signer::generate(Algorithm::ES256, "a").0.token(json!({})),
        "junk".to_owned(),
        String::new(),
    ];
    for token in changes.map(|change| signer.token(change)).into_iter().chain(forged) {
        assert_eq!(status(&served, "/me", &token).await, 401, "{token}");
    }
    assert_eq!(served.fetch("GET /me").await.0, 401);

    let tokens: Arc<Tokens> = served.container().get().unwrap();
    let clerk = tokens
        .issue(&json!({ "sub": "bob", "roles": ["clerk"] }), Duration::from_secs(60))
        .unwrap();
    assert_eq!(
        [status(&served, "/refunds", &valid).await, status(&served, "/refunds", &clerk).await],
        [403, 204]
    );
}

#[tokio::test]
async fn a_public_key_accepts_its_own_algorithms_and_is_never_taken_for_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    for algorithm in [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA] {
        let ((signer, pem), file) =
            (Signer::generate(algorithm, "a"), folder.path().join("key.pem"));
        std::fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        let served =
            Served::start(Protocol::Http1, guarded(|config| config.public_key = Some(file))).await;
        assert!(accepts(&served, &signer).await, "{algorithm:?}");
        assert!(!accepts(&served, &Signer::with_secret(Algorithm::HS256, &pem)).await);
        assert!(!accepts(&served, &Signer::generate(algorithm, "a").0).await);
    }
    let only = guarded(|config| {
        (config.secret, config.algorithm) = (Some(SECRET.into()), Some(Algorithm::HS512))
    });
    let served = Served::start(Protocol::Http1, only).await;
    assert!(accepts(&served, &Signer::with_secret(Algorithm::HS512, SECRET)).await);
    assert!(!accepts(&served, &Signer::with_secret(Algorithm::HS256, SECRET)).await);
}

#[tokio::test]
async fn an_unsafe_configuration_fails_the_build() {
    let expected: [(fn(&mut JwtConfig), _); 5] = [
        (|_| {}, "exactly one of"),
        (|config| config.secret = Some("hush".into()), "at least 32 random bytes"),
        (|config| config.jwks_url = Some("http://issuer.invalid/keys".into()), "must be HTTPS"),
        (
            |config| {
                config.jwks_url = Some("http://u:hush@127.0.0.1:99999/k".into());
                // Should the port pass, this fails the build before anything connects.
                config.ca_file = Some("no-such-file.pem".into());
            },
            "at most 65535",
        ),
        (
            |config| {
                (config.secret, config.algorithm) = (Some(SECRET.into()), Some(Algorithm::RS256))
            },
            "does not suit",
        ),
    ];
    for (configure, message) in expected {
        let error = guarded(configure).build().await.unwrap_err().to_string();
        assert!(error.contains(message) && !error.contains("hush"), "{error}");
    }
}

#[tokio::test]
async fn a_rotated_key_is_picked_up_and_a_withdrawn_one_stops_working() {
    let [(old, _), (new, _)] =
        [Signer::generate(Algorithm::RS256, "old"), Signer::generate(Algorithm::ES256, "new")];
    let mut secret = Signer::with_secret(Algorithm::HS256, SECRET);
    secret.0.kid = Some("secret".to_owned());
    let (issuer, published) =
        issuer(Protocol::Http1Tls, vec![json!({ "kty": 7 }), secret.jwk(), old.jwk()]).await;
    let (folder, url) =
        (tempfile::tempdir().unwrap(), format!("https://localhost:{}/keys", issuer.address.port()));
    let error = guarded(|config| config.jwks_url = Some(url.clone())).build().await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");

    let ca_file = folder.path().join("ca.pem");
    std::fs::write(&ca_file, lily_tests::certificate().0).unwrap();
    let builder = guarded(|config| {
        (config.jwks_url, config.ca_file) = (Some(url), Some(ca_file));
        (config.jwks_cooldown, config.jwks_refresh) = (Duration::from_nanos(1), ms(300));
    });
    let served = Served::start(Protocol::Http1, builder).await;
    assert!(
        accepts(&served, &old).await
            && !accepts(&served, &new).await
            && !accepts(&served, &secret).await
    );

    *published.keys.lock().unwrap() = Some(vec![old.jwk(), new.jwk()]);
    assert!(accepts(&served, &new).await);

    *published.keys.lock().unwrap() = None;
    assert!(
        !accepts(&served, &secret).await && accepts(&served, &old).await,
        "an outage keeps the keys"
    );

    let remembered = old.token(json!({}));
    assert_eq!(status(&served, "/me", &remembered).await, 200);
    *published.keys.lock().unwrap() = Some(vec![new.jwk()]);
    until("the old key to go", async || status(&served, "/me", &remembered).await == 401).await;
    assert!(served.stop().await.is_clean());
}

#[tokio::test]
async fn a_flood_of_unknown_key_ids_makes_one_fetch_for_each_cooldown() {
    let (mut signer, _) = Signer::generate(Algorithm::ES256, "known");
    let (issuer, published) = issuer(Protocol::Http1, vec![signer.jwk()]).await;
    let (url, began) = (format!("http://{}/keys", issuer.address), std::time::Instant::now());
    let builder = guarded(|config| (config.jwks_url, config.jwks_cooldown) = (Some(url), ms(500)));
    let served = Served::start(Protocol::Http1, builder).await;
    let mut requests = 0;
    while published.fetches.load(Relaxed) < 3 {
        let tokens = [(); 50].map(|()| {
            requests += 1;
            signer.0.kid = Some(format!("unknown-{requests}"));
            signer.token(json!({}))
        });
        assert_eq!(
            join_all(tokens.iter().map(|token| status(&served, "/me", token))).await,
            [401; 50]
        );
    }
    let most = 1 + began.elapsed().as_millis() as usize / 500;
    assert!(
        published.fetches.load(Relaxed) <= most,
        "{:?} for {requests} requests",
        published.fetches
    );
}

#[tokio::test]
async fn keys_far_past_their_time_are_not_believed_and_an_empty_set_fails_the_build() {
    let (signer, _) = Signer::generate(Algorithm::ES256, "known");
    let (issuer, published) = issuer(Protocol::Http1, vec![signer.jwk()]).await;
    let builder = || {
        guarded(|config| {
            config.jwks_url = Some(format!("http://{}/keys", issuer.address));
            (config.jwks_cooldown, config.jwks_refresh) =
                (Duration::from_nanos(1), Duration::from_nanos(1));
        })
    };
    let served = Served::start(Protocol::Http1, builder()).await;
    assert!(accepts(&served, &signer).await);
    *published.keys.lock().unwrap() = Some(Vec::new());
    assert!(!accepts(&served, &signer).await);
    assert!(builder().build().await.unwrap_err().to_string().contains("publishes no signing key"));
}

#[tokio::test]
async fn a_token_issued_for_another_audience_or_issuer_does_not_sign_in() {
    for table in ["issuer = 'us'", "issuer = 'us'\naudience_claim = 'client_id'"] {
        let (served, tokens, _) = with_secret(table).await;
        for (claims, expected) in [
            (json!({ "sub": "ada", "aud": "reset" }), 401),
            (json!({ "sub": "ada", "iss": "them" }), 401),
            (json!({ "sub": "ada", "aud": null, "iss": null }), 200),
            // Claims that were read from an old token are renewed.
            (json!({ "sub": "ada", "aud": "api", "exp": 1 }), 200),
        ] {
            let token = tokens.issue(&claims, Duration::from_secs(60)).unwrap();
            assert_eq!(status(&served, "/me", &token).await, expected, "{claims} with {table}");
        }
    }
}

#[tokio::test]
async fn a_token_for_another_audience_that_would_sign_in_is_not_issued() {
    let (_served, tokens, _) = with_secret("issuer = 'us'\naudience_claim = 'client_id'").await;
    for (audience, is_issued) in [(json!("reset"), false), (json!(["reset", "api"]), true)] {
        let claims = json!({ "sub": "ada", "aud": audience, "client_id": "api" });
        assert_eq!(tokens.issue(&claims, Duration::from_secs(60)).is_ok(), is_issued, "{claims}");
    }
}

#[tokio::test]
async fn only_an_access_token_that_is_bound_to_no_key_signs_in() {
    let (served, _, mut signer) = with_secret("issuer = 'us'").await;
    let logout = json!({ "http://schemas.openid.net/event/backchannel-logout": {} });
    let mut wrong = Vec::new();
    for (header, claims, expected) in [
        (None, json!({}), 200),
        (Some("jwt"), json!({ "typ": "Bearer" }), 200),
        (Some("at+JWT"), json!({ "token_use": "access" }), 200),
        (Some("application/at+jwt"), json!({ "type": "admin", "events": ["fair"] }), 200),
        (Some("logout+jwt"), json!({}), 401),
        (Some("dpop+jwt"), json!({}), 401),
        (Some("not-invented-yet+jwt"), json!({}), 401),
        (None, json!({ "cnf": { "jkt": "thumbprint" } }), 401),
        (None, json!({ "events": logout }), 401),
        (None, json!({ "typ": "Refresh" }), 401),
        (None, json!({ "typ": "ID" }), 401),
        (None, json!({ "token_use": "id" }), 401),
        (None, json!({ "token_type": "refresh" }), 401),
        (None, json!({ "type": "refresh" }), 401),
    ] {
        signer.0.typ = header.map(str::to_owned);
        if status(&served, "/me", &signer.token(claims.clone())).await != expected {
            wrong.push(format!("{header:?} {claims}"));
        }
    }
    signer.0.crit = Some(vec!["unknown".to_owned()]);
    assert!(!accepts(&served, &signer).await);
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn the_table_can_allow_another_type_of_token() {
    let (served, _, signer) = with_secret("issuer = 'us'\nextra_types = ['id']").await;
    for (kind, expected) in [("id", 200), ("access", 200), ("refresh", 401)] {
        let token = signer.token(json!({ "token_use": kind }));
        assert_eq!(status(&served, "/me", &token).await, expected, "{kind}");
    }
}

#[tokio::test]
async fn the_audience_may_be_in_another_claim_and_the_issuer_may_have_two_spellings() {
    let table = "issuer = ['https://us', 'us']\naudience_claim = 'client_id'";
    let (served, _, signer) = with_secret(table).await;
    for (changes, expected) in [
        (json!({ "aud": null, "client_id": "api" }), 200),
        (json!({ "aud": "account", "client_id": "api", "iss": "https://us" }), 200),
        (json!({ "client_id": "api", "iss": "them" }), 401),
        (json!({ "client_id": "other" }), 401),
        (json!({}), 401),
    ] {
        let token = signer.token(changes.clone());
        assert_eq!(status(&served, "/me", &token).await, expected, "{changes}");
    }
}

#[tokio::test]
async fn a_new_key_id_gets_503_while_the_issuer_is_down() {
    let [(old, _), (new, _)] = ["old", "new"].map(|id| Signer::generate(Algorithm::ES256, id));
    let (issuer, published) = issuer(Protocol::Http1, vec![old.jwk()]).await;
    let builder = guarded(|config| {
        config.jwks_url = Some(format!("http://{}/keys", issuer.address));
        config.jwks_cooldown = Duration::from_nanos(1);
    });
    let served = Served::start(Protocol::Http1, builder).await;
    *published.keys.lock().unwrap() = None;
    assert_eq!(status(&served, "/me", &new.token(json!({}))).await, 503);
    assert!(accepts(&served, &old).await);
    *published.keys.lock().unwrap() = Some(vec![old.jwk()]);
    assert_eq!(status(&served, "/me", &new.token(json!({}))).await, 401);
}

#[tokio::test]
async fn keys_that_cannot_be_fetched_again_are_trusted_only_up_to_their_limit() {
    let (signer, _) = Signer::generate(Algorithm::ES256, "known");
    let (issuer, published) = issuer(Protocol::Http1, vec![signer.jwk()]).await;
    let served = configured(&format!(
        "issuer = 'us'\naudience = 'api'\njwks_url = 'http://{}/keys'\n\
         jwks_cooldown = '1ns'\njwks_max_age = '1ns'",
        issuer.address
    ))
    .await;
    *published.keys.lock().unwrap() = None;
    assert_eq!(status(&served, "/me", &signer.token(json!({}))).await, 503);
    *published.keys.lock().unwrap() = Some(vec![signer.jwk()]);
    assert!(accepts(&served, &signer).await);
}

#[tokio::test]
async fn a_role_with_no_user_gets_a_challenge() {
    let served = Served::start(Protocol::Http1, app("roles")).await;
    let reply = served.client().await.call("GET /refunds").await;
    assert_eq!((reply.status().as_u16(), reply.header("www-authenticate")), (401, Some("Bearer")));
}

#[tokio::test]
async fn a_token_of_the_first_release_still_signs_in() {
    let (served, ..) = with_secret("issuer = 'us'").await;
    let token = "eyJ0eXAiOiJKV1QiLCJhbGciOiJIUzI1NiJ9.\
        eyJhdWQiOiJhcGkiLCJleHAiOjQ3OTg5MTE1MDYsImlzcyI6InVzIiwic3ViIjoiYWRhIn0.\
        PnH3WA3RwQnE7fzajUTUGy2ARiDNMYxUL7atfX1UxK8";
    assert_eq!(status(&served, "/me", token).await, 200);
}

#[tokio::test]
async fn a_token_for_another_purpose_is_verified_for_its_own_audience() {
    for table in ["issuer = 'us'", "issuer = 'us'\naudience_claim = 'client_id'"] {
        let (served, tokens, _) = with_secret(table).await;
        for (claims, expected) in [
            (json!({ "sub": "ada", "aud": "reset", "typ": "Reset" }), 200),
            (json!({ "sub": "ada", "aud": "invitation" }), 401),
            (json!({ "sub": "ada" }), 401),
        ] {
            let token = tokens.issue(&claims, Duration::from_secs(60)).unwrap();
            assert_eq!(served.fetch(&format!("GET /reset/{token}")).await.0, expected, "{claims}");
        }
    }
}

#[tokio::test]
async fn a_token_that_has_signed_in_stops_at_its_expiry_and_vouches_for_no_other() {
    let (served, _, signer) = with_secret("issuer = 'us'\nleeway = '0s'").await;
    let expiry = get_current_timestamp() + 2;
    let (token, clerk) =
        (signer.token(json!({ "exp": expiry })), signer.token(json!({ "roles": ["clerk"] })));
    for _ in 0..2 {
        assert_eq!(status(&served, "/me", &token).await, 200);
    }
    let forged =
        format!("{}.{}", clerk.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
    assert_eq!(status(&served, "/me", &forged).await, 401);
    // Tokens follow the system's clock, which cannot be paused.
    while get_current_timestamp() <= expiry {
        tokio::time::sleep(ms(100)).await;
    }
    assert_eq!(status(&served, "/me", &token).await, 401);
}
