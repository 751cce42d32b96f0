use lily::FromRequest;
use lily::openapi::{Input, Operation};
use lily::prelude::*;

const HEADER: &str = "Idempotency-Key";

/// The client's name for one order, with which it can safely send the order again.
pub(super) struct IdempotencyKey(pub(super) String);

impl FromRequest for IdempotencyKey {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let is_plain = |key: &&str| {
            (1..=64).contains(&key.len())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let key = request.headers().get(HEADER).and_then(|key| key.to_str().ok()).filter(is_plain);
        key.map(|key| Self(key.to_owned())).ok_or_else(|| {
            Error::bad_request("A header is wrong.")
                .with_field(HEADER, "must be 1 to 64 letters, digits or hyphens, such as a UUID")
        })
    }
}

impl Input for IdempotencyKey {
    fn describe(operation: &mut Operation<'_>) {
        let schema = serde_json::json!({ "type": "string", "pattern": "^[A-Za-z0-9-]{1,64}$" });
        operation
            .parameter("header", HEADER, true, schema)
            .problem(400, "The idempotency key is wrong.");
    }
}
