//! `Expect: 100-continue`: the client sends its body only after the server has answered `100 Continue`.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::EXPECT;
use http::{HeaderValue, Version};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Incoming;

/// Tells the transport whether the application wants a body whose client waits for `100 Continue`.
pub(crate) struct Expectation(oneshot::Receiver<()>);

/// What the application has done with such a body.
#[derive(PartialEq, Eq)]
pub(crate) enum Interest {
    /// The application has begun to read the body.
    Reading,
    /// A stream or a helper task holds the body, and has not begun to read it.
    Held,
    Dropped,
}

impl Expectation {
    /// Whether the client waits for `100 Continue`.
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

    /// Wraps `body`, so that the returned `Expectation` learns of its first read or its drop.
    pub(crate) fn watch(body: Incoming) -> (Incoming, Self) {
        let (asks, asked) = oneshot::channel();
        (Incoming::Expected(Box::new((Some(asks), body))), Self(asked))
    }

    /// Ready once the body is first read, or is dropped unread.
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
