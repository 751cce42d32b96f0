//! Adapters between a body's stream of chunks and a codec, which takes and implements the async read traits.

use std::cell::LazyCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use lily::integration::Reservation;
use lily::{Error, Result};
use tokio::io::AsyncRead;
use tokio::task::coop;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::support::sync::BoxStream;

/// The size of the pieces that a codec is fed. Each piece costs one unit of tokio's cooperative scheduling budget.
const PIECE: usize = 16 * 1024;

/// A codec's input, in pieces that each cost some of tokio's budget, so that a large body lets other tasks run.
pub(super) struct Pieces {
    chunks: BoxStream<Result<Bytes>>,
    rest: Bytes,
}

/// Carries the input's own error through the codec.
#[derive(Debug)]
struct InputFailed(Error);

impl std::fmt::Display for InputFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for InputFailed {}

impl Pieces {
    pub(super) fn of(
        chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> StreamReader<Self, Bytes> {
        StreamReader::new(Self { chunks: Box::pin(chunks), rest: Bytes::new() })
    }
}

impl Stream for Pieces {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let budget = ready!(coop::poll_proceed(cx));
        if self.rest.is_empty() {
            let Some(chunk) = ready!(self.chunks.as_mut().poll_next(cx)) else {
                return Poll::Ready(None);
            };
            self.rest = chunk.map_err(|error| io::Error::other(InputFailed(error)))?;
        }
        budget.made_progress();
        let length = self.rest.len().min(PIECE);
        Poll::Ready(Some(Ok(self.rest.split_to(length))))
    }
}

/// A codec's output.
pub(super) struct Output {
    chunks: BoxStream<io::Result<Bytes>>,
    codec_failed: fn(io::Error) -> Error,
}

impl Output {
    pub(super) fn of(
        codec: impl AsyncRead + Send + 'static,
        codec_failed: fn(io::Error) -> Error,
    ) -> Self {
        Self { chunks: Box::pin(ReaderStream::with_capacity(codec, PIECE)), codec_failed }
    }
}

impl Stream for Output {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let codec_failed = self.codec_failed;
        self.chunks
            .as_mut()
            .poll_next(cx)
            .map_err(|error| error.downcast().map_or_else(codec_failed, |InputFailed(error)| error))
    }
}

/// An encoder that is created when its output is first polled. It holds the memory reservation for that encoder.
pub(super) struct OnDemand<F> {
    output: LazyCell<Output, F>,
    _memory: Reservation,
}

impl<F: FnOnce() -> Output> OnDemand<F> {
    pub(super) fn new(start: F, memory: Reservation) -> Self {
        Self { output: LazyCell::new(start), _memory: memory }
    }
}

impl<F: FnOnce() -> Output + Unpin> Stream for OnDemand<F> {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut *self.output).poll_next(cx)
    }
}
