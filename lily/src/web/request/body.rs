//! Reads a request's body, whole or as a stream, within its limits and its deadline.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::Bytes;
use futures_core::Stream;
use tokio::sync::oneshot;

use super::reader::{Consumer, Reader};
use super::{Incoming, Request};
use crate::error::{Cancelled, Error, Result};
use crate::runtime::load::Load;
use crate::support::sync::BoxFuture;

pub(super) enum RequestBody {
    Unread(Incoming),
    Whole(Bytes),
    /// A `BodyStream` has the body. The channel gets a message if the client has sent the whole body, and closes
    /// without one if the stream fails or is dropped before that.
    Streamed(oneshot::Receiver<()>),
    /// The body was discarded, or a read of it is under way, has failed or was dropped.
    Taken,
}

impl RequestBody {
    #[inline]
    pub(super) fn new(incoming: Incoming) -> Self {
        if incoming.has_ended() { Self::Whole(Bytes::new()) } else { Self::Unread(incoming) }
    }
}

impl Request {
    /// Reads the whole body, within `request.body_limit`. A middleware or guard may call it: the
    /// action's extractor then gets the same bytes.
    ///
    /// # Errors
    ///
    /// 413 over the limit, 400 if the body is incomplete or malformed, 408 if it stalls, and 503 if the server has no
    /// memory for it. [`Cancelled`] (504 or 503) if the cancellation signal fires while it waits. 500 if a stream has
    /// taken the body, or an earlier read failed or was dropped.
    ///
    /// # Cancel safety
    ///
    /// Not cancel safe. If the future is dropped half-way, the body is lost, and later reads fail with 500.
    pub async fn bytes(&mut self) -> Result<Bytes> {
        let whole = match mem::replace(&mut self.body, RequestBody::Taken) {
            RequestBody::Whole(whole) => whole,
            RequestBody::Unread(incoming) => {
                self.collect(incoming).await.inspect_err(|_| self.release_memory())?
            }
            taken => return Err(self.refuse(taken)),
        };
        self.body = RequestBody::Whole(whole.clone());
        Ok(whole)
    }

    async fn collect(&mut self, incoming: Incoming) -> Result<Bytes> {
        let limit = self.endpoint().body_limit;
        let mut reader = Reader::new(incoming, limit as u64)?;
        let mut signal = pin!(self.cancellation.wait());
        let mut whole = Vec::new();
        while let Some(chunk) = poll_fn(|cx| reader.poll_chunk(cx, signal.as_mut(), self)).await? {
            let is_all = whole.is_empty() && reader.incoming.has_ended();
            let (received, load) = (reader.received as usize, &self.endpoint.load);
            let length = if is_all {
                received
            } else {
                load.memory.to_set_aside(received, reader.declared, limit)
            };
            let more = length.saturating_sub(reader.kept);
            if more > 0 && !self.memory.take(load, more) {
                Box::pin(self.memory.find_room(load, more, length)).await?;
            }
            reader.kept += more;
            if is_all {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        self.memory.give_back(&self.endpoint.load, reader.kept - whole.len());
        Ok(whole.into())
    }

    /// Takes the body as a stream, within `request.upload_limit`. A body that was already read whole stays readable.
    ///
    /// # Errors
    ///
    /// 413 if the declared length is over the limit. 500 if another stream has taken the body from the connection, or
    /// an earlier read failed or was dropped.
    pub fn body_stream(&mut self) -> Result<BodyStream> {
        let source = match mem::replace(&mut self.body, RequestBody::Taken) {
            RequestBody::Unread(incoming) => {
                let cancellation = self.cancellation.clone();
                let signal = Box::pin(async move { cancellation.wait().await });
                let reader = Reader::new(incoming, self.endpoint().upload_limit)?;
                let (reading, ended) = oneshot::channel();
                self.body = RequestBody::Streamed(ended);
                let (load, footprint) = (Arc::clone(&self.endpoint().load), self.footprint());
                Source::Arriving {
                    reader,
                    signal,
                    streaming: Streaming { load, footprint },
                    reading: Some(reading),
                }
            }
            RequestBody::Whole(whole) => {
                self.body = RequestBody::Whole(whole.clone());
                Source::Rest(whole)
            }
            taken => return Err(self.refuse(taken)),
        };
        Ok(BodyStream(source))
    }

    /// Replaces the body with a stream, for the guards, middleware and action that run later. The size limits apply to
    /// the bytes that the stream yields.
    pub fn replace_body(&mut self, chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) {
        self.body = RequestBody::Unread(Incoming::Replaced(Box::new(Mutex::new(Box::pin(chunks)))));
    }

    /// Whether the client has sent or announced a body.
    pub fn has_body(&self) -> bool {
        match &self.body {
            RequestBody::Whole(whole) => !whole.is_empty(),
            RequestBody::Unread(incoming) => incoming.declared_length() != Some(0),
            RequestBody::Streamed(_) | RequestBody::Taken => true,
        }
    }

    /// Reads the start of a body of unknown length, so that `has_body` can tell whether it is empty.
    pub(crate) async fn peek_body(&mut self) -> Result<()> {
        let incoming = match mem::replace(&mut self.body, RequestBody::Taken) {
            RequestBody::Unread(incoming) if incoming.declared_length().is_none() => incoming,
            known => {
                self.body = known;
                return Ok(());
            }
        };
        let (mut reader, mut signal) =
            (Reader::unlimited(incoming), pin!(self.cancellation.wait()));
        self.body = loop {
            match poll_fn(|cx| reader.poll_chunk(cx, signal.as_mut(), self)).await? {
                Some(first) if first.is_empty() => {}
                Some(first) => {
                    break RequestBody::Unread(Incoming::Peeked(Box::new((
                        first,
                        reader.incoming,
                    ))));
                }
                None => break RequestBody::Whole(Bytes::new()),
            }
        };
        Ok(())
    }

    /// The body, if it was read whole.
    pub(crate) fn whole_body(&self) -> Option<&Bytes> {
        match &self.body {
            RequestBody::Whole(whole) => Some(whole),
            _ => None,
        }
    }

    /// Drops what is left of the body. Returns whether the client may still be sending it and, if a `BodyStream` took
    /// the body, a channel that closes when that stream has ended.
    #[inline(always)]
    pub(crate) fn discard_body(&mut self) -> (bool, Option<oneshot::Receiver<()>>) {
        match &self.body {
            RequestBody::Whole(whole) if whole.is_empty() => (false, None),
            _ => self.drop_body(),
        }
    }

    fn drop_body(&mut self) -> (bool, Option<oneshot::Receiver<()>>) {
        match mem::replace(&mut self.body, RequestBody::Taken) {
            RequestBody::Whole(whole) => {
                // If this is the last reference, release the body's memory budget now: the response may take long to
                // send.
                if whole.is_unique() {
                    self.release_memory();
                }
                (false, None)
            }
            RequestBody::Streamed(ended) => (true, Some(ended)),
            RequestBody::Unread(_) | RequestBody::Taken => (true, None),
        }
    }

    fn refuse(&mut self, taken: RequestBody) -> Error {
        self.body = taken;
        Error::internal("the request's body was already taken, or an earlier read of it failed")
    }
}

/// The request's body, chunk by chunk, in constant memory.
///
/// It fails with 413 past `request.upload_limit`, with 400 if the body is cut short, with 408 if it stalls, and with
/// [`Cancelled`] if the cancellation signal fires while it waits. After an error it yields nothing more.
///
/// ```
/// use lily::prelude::*;
///
/// async fn measure(mut body: BodyStream) -> Result<String> {
///     let mut length = 0;
///     while let Some(chunk) = body.chunk().await? {
///         length += chunk.len();
///     }
///     Ok(format!("{length} bytes"))
/// }
/// ```
pub struct BodyStream(Source);

enum Source {
    Arriving {
        reader: Reader,
        signal: BoxFuture<'static, Cancelled>,
        streaming: Streaming,
        reading: Option<oneshot::Sender<()>>,
    },
    Rest(Bytes),
}

struct Streaming {
    load: Arc<Load>,
    footprint: usize,
}

impl Consumer for Streaming {
    fn load(&self) -> &Arc<Load> {
        &self.load
    }

    fn footprint(&self) -> usize {
        self.footprint
    }
}

impl Consumer for Request {
    fn load(&self) -> &Arc<Load> {
        &self.endpoint().load
    }

    fn footprint(&self) -> usize {
        self.footprint()
    }
}

impl BodyStream {
    /// The next chunk, or `None` at the end of the body.
    ///
    /// # Errors
    ///
    /// 413 past `request.upload_limit`, 400 if the body is incomplete or malformed, 408 if it stalls, and 503 if the
    /// request is evicted to free resources. [`Cancelled`] (504 or 503) if the cancellation signal fires while it
    /// waits.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. If the future is dropped, no chunk is lost.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await.transpose()
    }
}

impl Stream for BodyStream {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = match &mut self.0 {
            Source::Arriving { reader, signal, streaming, reading } => {
                let item = ready!(reader.poll_chunk(cx, signal.as_mut(), streaming)).transpose();
                let has_ended = item.is_none() || reader.incoming.has_ended();
                if has_ended && !matches!(reader.incoming, Incoming::Replaced(_)) {
                    let _ = reading.take().map(|reading| reading.send(()));
                }
                item
            }
            Source::Rest(rest) => (!rest.is_empty()).then(|| Ok(mem::take(rest))),
        };
        if !matches!(item, Some(Ok(_))) {
            self.0 = Source::Rest(Bytes::new());
        }
        Poll::Ready(item)
    }
}

impl fmt::Debug for BodyStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyStream").finish_non_exhaustive()
    }
}
