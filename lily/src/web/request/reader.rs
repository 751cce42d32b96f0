//! The chunks of a request's body, within its limit, its deadline and the stall timeout.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use bytesize::ByteSize;
use http::StatusCode;

use super::Incoming;
use crate::error::{Cancelled, Error, Result};
use crate::runtime::load::{Cut, Held, Hold, Load, Shortage, Wait};

/// The estimated memory use of a replaced body's stream, which is most often a decompressor.
const DECODER_MEMORY: usize = 64 * 1024;

pub(super) struct Reader {
    pub(super) incoming: Incoming,
    limit: u64,
    /// The length that the client announced, or zero if it announced none.
    pub(super) declared: u64,
    pub(super) received: u64,
    /// The bytes that the consumer has counted against the memory budget for this body.
    pub(super) kept: usize,
    has_waited: bool,
    hold: Option<Hold>,
}

/// What a `Reader` needs from its caller in order to register a wait for the client.
pub(super) trait Consumer {
    fn load(&self) -> &Arc<Load>;

    /// The memory to count for the request's head during the wait.
    fn footprint(&self) -> usize;
}

impl Reader {
    /// Fails with 413 if the declared length is over `limit`, before any of the body is read.
    #[inline]
    pub(super) fn new(incoming: Incoming, limit: u64) -> Result<Self> {
        let declared = incoming.declared_length().unwrap_or(0);
        check_length(declared, limit)?;
        Ok(Self { limit, declared, ..Self::unlimited(incoming) })
    }

    pub(super) fn unlimited(incoming: Incoming) -> Self {
        Self {
            incoming,
            limit: u64::MAX,
            declared: 0,
            received: 0,
            kept: 0,
            has_waited: false,
            hold: None,
        }
    }

    #[inline]
    pub(super) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        signal: Pin<&mut (impl Future<Output = Cancelled> + ?Sized)>,
        consumer: &impl Consumer,
    ) -> Poll<Result<Option<Bytes>>> {
        let Poll::Ready(chunk) = self.incoming.poll_chunk(cx)? else {
            // Yield once before registering a wait: most bodies arrive with their head, and only need the connection to
            // be polled.
            if !std::mem::replace(&mut self.has_waited, true) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            return match signal.poll(cx) {
                Poll::Ready(cancelled) => Poll::Ready(Err(cancelled.into())),
                Poll::Pending => self.poll_wait(cx, consumer).map(Err),
            };
        };
        let length = chunk.as_ref().map_or(0, Bytes::len);
        if let Some(hold) = self.hold.as_ref().filter(|_| length > 0) {
            hold.moved();
        }
        self.received += length as u64;
        Poll::Ready(check_length(self.received, self.limit).map(|()| chunk))
    }

    fn poll_wait(&mut self, cx: &Context<'_>, consumer: &impl Consumer) -> Poll<Error> {
        let hold = self.hold.get_or_insert_with(|| {
            let hold = Hold::new(consumer.load());
            let is_replaced = matches!(self.incoming, Incoming::Replaced(_));
            hold.keep(if is_replaced { DECODER_MEMORY } else { consumer.footprint() });
            hold
        });
        if self.incoming.is_held_back() {
            hold.restart_timeout();
        }
        let (kind, held) = match self.incoming {
            Incoming::Http1(_) => (Wait::Timed, Held::BOTH),
            // No stall timeout here: the stream that the replacement reads from has its own.
            Incoming::Replaced(_) => (Wait::Untimed, Held::default()),
            _ => (Wait::Timed, Held::REQUEST),
        };
        hold.poll_wait(cx, kind, Held { memory: self.kept, ..held }).map(|cut| match cut {
            Cut::Stalled => {
                Error::new(StatusCode::REQUEST_TIMEOUT, "The request's body stopped coming.")
            }
            Cut::Evicted => consumer.load().refuse(Shortage::Memory),
        })
    }
}

pub(super) fn check_length(length: u64, limit: u64) -> Result<()> {
    if length <= limit {
        return Ok(());
    }
    let message = format!("The request's body is larger than the limit of {}.", ByteSize(limit));
    Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}
