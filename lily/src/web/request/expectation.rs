//! `Expect: 100-continue`: the client sends its body only once it is told that someone will read it.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::EXPECT;
use http::{HeaderValue, Version};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Incoming;

/// The transport's view of a body that its client is holding back.
pub(crate) struct Expectation(oneshot::Receiver<()>);

/// What has become of such a body by the time of the response.
#[derive(PartialEq, Eq)]
pub(crate) enum Interest {
    /// Something has begun to read it.
    Reading,
    /// A stream or a helper has it, and has not begun to read.
    Held,
    Dropped,
}

impl Expectation {
    /// Whether the client waits.
    #[inline(always)]
    pub(crate) fn applies(head: &http::request::Parts, body: &Incoming) -> bool {
        let is_continue =
            |what: &HeaderValue| what.as_bytes().eq_ignore_ascii_case(b"100-continue");
        !body.has_ended()
            && head.version != Version::HTTP_10
            // Comparing a few names is quicker than hashing one.
            && head.headers.keys().any(|name| matches!(name, &EXPECT))
            && head.headers.get(EXPECT).is_some_and(is_continue)
    }

    /// Begins to watch `body`.
    pub(crate) fn watch(body: Incoming) -> (Incoming, Self) {
        let (asks, asked) = oneshot::channel();
        (Incoming::Expected(Box::new((Some(asks), body))), Self(asked))
    }

    /// Ready once something begins to read, or nothing can any more.
    pub(crate) fn poll_interest(&mut self, cx: &mut Context<'_>) -> Poll<Interest> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|asked| asked.map_or(Interest::Dropped, |()| Interest::Reading))
    }

    pub(crate) fn interest(mut self) -> Interest {
        match self.0.try_recv() {
            Ok(()) => Interest::Reading,
            Err(TryRecvError::Empty) => Interest::Held,
            Err(TryRecvError::Closed) => Interest::Dropped,
        }
    }
}
