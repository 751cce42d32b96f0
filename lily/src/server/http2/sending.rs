//! Sends a response body on an HTTP/2 stream, as fast as the client's flow-control window allows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::SendStream;

use super::frame::Frame;
use super::stream::Streams;
use crate::pipeline::{Delivery, Outgoing};
use crate::runtime::load::{Held, Hold, Wait};

/// The approximate memory use of a stream and its task.
const FOOTPRINT: usize = 6 * 1024;

pub(super) struct Sending {
    pub(super) stream: SendStream<Frame>,
    /// What is left of the body's current chunk.
    chunk: Bytes,
    /// The chunk's original length. The whole chunk stays allocated until its last byte is sent.
    chunk_length: usize,
    pub(super) sent: usize,
    hold: Option<Hold>,
}

impl Sending {
    pub(super) fn new(stream: SendStream<Frame>) -> Self {
        Self { stream, chunk: Bytes::new(), chunk_length: 0, sent: 0, hold: None }
    }

    /// Queues as much as the client's window allows. Ready with the frame that ends the response.
    pub(super) fn poll_last_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Outgoing,
        streams: &Arc<Streams>,
    ) -> Poll<Result<(Bytes, Delivery), Delivery>> {
        loop {
            if self.chunk.is_empty() {
                if self.stream.poll_reset(cx).is_ready() {
                    return Poll::Ready(Err(Delivery::Broken));
                }
                (self.chunk, self.chunk_length) = Default::default();
                self.hold.as_ref().inspect(|hold| hold.keep(0));
                if body.produces_on_demand() {
                    ready!(self.poll_room(cx, 1, body, streams))?;
                }
                match ready!(body.poll_chunk(cx, usize::MAX)) {
                    Ok(Some(chunk)) => (self.chunk_length, self.chunk) = (chunk.len(), chunk),
                    Ok(None) => return Poll::Ready(Ok((Bytes::new(), Delivery::Sent))),
                    Err(error) => return Poll::Ready(Ok((Bytes::new(), Delivery::Failed(error)))),
                }
                continue;
            }
            let room = ready!(self.poll_room(cx, self.chunk.len(), body, streams))?;
            let frame = self.chunk.split_to(room);
            self.sent = self.sent.saturating_add(room);
            if self.chunk.is_empty() && body.length() == Some(0) {
                return Poll::Ready(Ok((frame, Delivery::Sent)));
            }
            self.stream
                .send_data(Frame::new(frame, streams), false)
                .map_err(|_| Delivery::Broken)?;
        }
    }

    /// Ready with how many of the `wanted` bytes the stream has send capacity for.
    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        body: &Outgoing,
        streams: &Streams,
    ) -> Poll<Result<usize, Delivery>> {
        self.stream.reserve_capacity(wanted.min(super::SEND_BUFFER));
        loop {
            if let room @ 1.. = self.stream.capacity().min(wanted) {
                self.hold.as_ref().inspect(|hold| hold.moved());
                return Poll::Ready(Ok(room));
            }
            match self.stream.poll_capacity(cx) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(_) => return Poll::Ready(Err(Delivery::Broken)),
                Poll::Pending => break,
            }
        }
        // A streamed body most likely reads a file or a socket, so evicting it would also free a descriptor.
        let held = if body.length().is_none() { Held::BOTH } else { Held::REQUEST };
        self.poll_wait(cx, held, streams).map(Err)
    }

    /// Registers a wait for the client. Ready if the response must be aborted, because it has stalled or is evicted.
    pub(super) fn poll_wait(
        &mut self,
        cx: &Context<'_>,
        held: Held,
        streams: &Streams,
    ) -> Poll<Delivery> {
        let hold = self.hold.get_or_insert_with(|| Hold::new(&streams.load));
        hold.keep(FOOTPRINT + self.chunk_length);
        // The stream's frames may be stuck behind a full socket. The connection's stall timeout covers that case.
        if self.sent > 0 && streams.is_blocked.load(Ordering::Relaxed) {
            hold.restart_timeout();
        }
        hold.poll_wait(cx, Wait::Timed, held).map(Delivery::Cut)
    }
}
