//! Remembers the tokens that have signed in, since a client sends the same one again and again.

use std::ops::RangeInclusive;
use std::sync::Arc;

use jsonwebtoken::get_current_timestamp;
use serde_json::Value;

use super::key::Key;
use crate::integrations::cache::Cache;

/// About 10,000 tokens of a usual size.
const MOST_BYTES: usize = 20 << 20;
const SHARDS: usize = 64;

/// A token that has passed every check.
pub(super) struct Verified {
    token: Box<str>,
    /// The `kid` in its header.
    pub(super) key_id: Option<String>,
    /// It holds only for as long as that id leads to this very key.
    pub(super) key: Arc<Key>,
    pub(super) claims: Value,
    /// From its check to its `exp`. Outside that, as within the leeway, it is checked in full.
    seconds: RangeInclusive<u64>,
}

pub(super) struct VerifiedTokens(Cache<[u8; 24], Arc<Verified>>);

/// The end of the signature, which is as good as random, and is quicker to hash than the whole.
fn key_of(token: &str) -> Option<&[u8; 24]> {
    token.as_bytes().last_chunk()
}

impl VerifiedTokens {
    pub(super) fn new() -> Self {
        Self(Cache::new(SHARDS, MOST_BYTES))
    }

    pub(super) fn find(&self, token: &str) -> Option<Arc<Verified>> {
        let known = self.0.get(key_of(token)?)?;
        (*known.token == *token && known.seconds.contains(&get_current_timestamp()))
            .then_some(known)
    }

    pub(super) fn keep(&self, token: &str, key_id: Option<String>, key: Arc<Key>, claims: Value) {
        let Some((short, expiry)) = key_of(token).zip(claims["exp"].as_u64()) else { return };
        let weight = size_of::<Verified>() + token.len() + weight_of(&claims);
        let seconds = get_current_timestamp()..=expiry;
        self.0.insert(
            *short,
            Arc::new(Verified { token: token.into(), key_id, key, claims, seconds }),
            weight,
        );
    }
}

/// About the bytes that `value` takes.
fn weight_of(value: &Value) -> usize {
    const A_MAPS_NODE: usize = 640;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight_of).sum(),
            Value::Object(map) => {
                A_MAPS_NODE
                    + map.iter().map(|(name, value)| name.len() + weight_of(value)).sum::<usize>()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        }
}
