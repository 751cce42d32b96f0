//! Keeps the compressed form of a body that is likely to be sent again, which a strong `ETag` suggests.
//!
//! The tag only finds an entry. It is used if its original equals the body byte for byte, so a tag that two responses
//! share can never give one the other's content.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, ETAG};
use http::{HeaderMap, HeaderValue};

use crate::integrations::cache::Cache;
use crate::support::syntax::items;

/// A larger body is compressed as it is sent, each time.
const LARGEST: u64 = 2 << 20;
const MOST_BYTES: usize = 32 << 20;
const ENTRY_OVERHEAD: usize = 256;

/// The originals, and their compressed forms.
static KEPT: LazyLock<Cache<Key, (Bytes, Bytes)>> = LazyLock::new(|| Cache::new(4, MOST_BYTES));

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    tag: HeaderValue,
    coding: &'static str,
    length: u64,
}

impl Key {
    /// `None` for a response that is not to be kept.
    pub(super) fn of(
        headers: &HeaderMap,
        coding: &'static str,
        length: Option<u64>,
    ) -> Option<Self> {
        let tag = headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))?;
        let length = length.filter(|length| *length <= LARGEST)?;
        let may_be_kept =
            !items(headers, CACHE_CONTROL).any(|item| item.eq_ignore_ascii_case("no-store"));
        may_be_kept.then(|| Self { tag: tag.clone(), coding, length })
    }

    pub(super) fn length(&self) -> usize {
        self.length as usize
    }

    pub(super) fn find(&self, body: &Bytes) -> Option<Bytes> {
        let (original, compressed) = KEPT.get(self)?;
        (original == body).then_some(compressed)
    }

    pub(super) fn keep(self, body: &[u8], compressed: &[u8]) {
        // Copies, since either may be a small part of a larger buffer.
        let (weight, tag) = (
            ENTRY_OVERHEAD + self.tag.len() + body.len() + compressed.len(),
            HeaderValue::from_bytes(self.tag.as_bytes()),
        );
        let Ok(tag) = tag else { return };
        KEPT.insert(
            Self { tag, ..self },
            (Bytes::copy_from_slice(body), Bytes::copy_from_slice(compressed)),
            weight,
        );
    }
}
