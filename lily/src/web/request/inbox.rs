//! Buffers the body of an HTTP/2 request between its arrival and the application's reads.
//!
//! A client sends as much as its flow-control window allows, whether or not the application reads. The request's owner
//! (the future that runs its phases) moves that data out of `h2` as it arrives, so that it counts against the memory
//! budget and small frames are joined.
//!
//! The owner and the reader may be different tasks, and share one mutex. It is taken before `h2`'s own lock and the
//! locks behind `Hold`. `Shared::unread` always equals the bytes in `chunks` and `joined` while the body is in use, and
//! `Inflow::unread` is the sum over a connection's bodies.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};

use super::incoming::broken;
use crate::error::{Error, Result};
use crate::runtime::load::{Held, Hold, Load, Shortage, Wait};
use crate::support::sync::lock;

/// The connection's flow-control window. It is larger than a stream's, so that one unread body does not block the
/// others.
pub(crate) const CONNECTION_WINDOW: u32 = 4 * 1024 * 1024;
/// A smaller frame is copied, because keeping it would keep alive the whole buffer that it was read into.
const SMALL_FRAME: usize = 8 * 1024;

/// What the bodies of one connection share.
#[derive(Default)]
pub(crate) struct Inflow {
    unread: AtomicUsize,
    /// The most frames that `h2` has had queued for one stream. `h2` keeps that capacity allocated.
    pub(crate) most_frames: AtomicUsize,
}

/// The end from which the application reads the body.
pub(crate) struct Inbox {
    shared: Arc<Mutex<Shared>>,
    /// The `Content-Length`. `h2` checks that the body matches it.
    pub(super) declared_length: Option<u64>,
}

/// The end through which the request's owner fills the buffer.
pub(crate) struct Intake(Weak<Mutex<Shared>>);

struct Shared {
    /// `Err` once the body has failed. The error inside is `None` after the reader has received it.
    stream: Result<h2::RecvStream, Option<Error>>,
    chunks: VecDeque<Bytes>,
    /// The small frames that came after `chunks`.
    joined: BytesMut,
    unread: usize,
    /// The application has begun to read the body.
    is_read: bool,
    inflow: Arc<Inflow>,
    hold: Option<Hold>,
    /// `h2` keeps only one waker for the stream. That must be the owner's, even when a helper task is the reader.
    owner: Option<Waker>,
    reader: Option<Waker>,
}

impl Inbox {
    pub(crate) fn new(
        stream: h2::RecvStream,
        declared_length: Option<u64>,
        inflow: &Arc<Inflow>,
    ) -> (Self, Intake) {
        let shared = Arc::new(Mutex::new(Shared {
            stream: Ok(stream),
            chunks: VecDeque::new(),
            joined: BytesMut::new(),
            unread: 0,
            is_read: false,
            inflow: Arc::clone(inflow),
            hold: None,
            owner: None,
            reader: None,
        }));
        let intake = Intake(Arc::downgrade(&shared));
        (Self { shared, declared_length }, intake)
    }

    pub(super) fn has_ended(&self) -> bool {
        let shared = lock(&self.shared);
        shared.unread == 0 && shared.stream.as_ref().is_ok_and(h2::RecvStream::is_end_stream)
    }

    /// Whether other bodies have used up the connection's window.
    pub(super) fn is_held_back(&self) -> bool {
        lock(&self.shared).inflow.unread.load(Relaxed) >= CONNECTION_WINDOW as usize - 64 * 1024
    }

    pub(super) fn poll_chunk(&mut self, cx: &Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let shared = &mut *lock(&self.shared);
        shared.is_read = true;
        let queued = shared.pop();
        let stream = match &mut shared.stream {
            Ok(stream) => stream,
            Err(_) if queued.is_some() => return Poll::Ready(Ok(queued)),
            Err(error) => {
                return Poll::Ready(Err(error.take().unwrap_or_else(|| broken("it has failed"))));
            }
        };
        let owners = &mut Context::from_waker(shared.owner.as_ref().unwrap_or(cx.waker()));
        let chunk =
            match queued.map_or_else(|| stream.poll_data(owners), |chunk| Some(Ok(chunk)).into()) {
                Poll::Ready(chunk) => chunk.transpose().map_err(broken)?,
                Poll::Pending => {
                    shared.reader = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            };
        stream
            .flow_control()
            .release_capacity(chunk.as_ref().map_or(0, Bytes::len))
            .map_err(broken)?;
        Poll::Ready(Ok(chunk))
    }
}

impl Intake {
    /// Moves the frames that have arrived out of `h2`. If the body is evicted to free memory, its data is dropped and
    /// its reader gets 503.
    pub(crate) fn attend(&self, cx: &mut Context<'_>, load: &Arc<Load>) {
        let Some(shared) = self.0.upgrade() else { return };
        let shared = &mut *lock(&shared);
        shared.owner.get_or_insert_with(|| cx.waker().clone());
        let (mut frames, mut has_ended) = (0, false);
        while let Ok(stream) = &mut shared.stream
            && !has_ended
            && let Poll::Ready(frame) = stream.poll_data(cx)
        {
            frames += 1;
            match frame {
                Some(Ok(frame)) => shared.push(frame),
                Some(Err(error)) if shared.is_read => shared.stream = Err(Some(broken(error))),
                Some(Err(error)) => shared.discard(broken(error)),
                None => has_ended = true,
            }
        }
        if frames > 0 {
            shared.inflow.most_frames.fetch_max(frames, Relaxed);
            shared.reader.take().into_iter().for_each(Waker::wake);
        }
        if shared.unread > 0 {
            let hold = shared.hold.get_or_insert_with(|| Hold::new(load));
            hold.keep(shared.unread);
            if hold.poll_wait(cx, Wait::Untimed, Held::default()).is_ready() {
                shared.discard(load.refuse(Shortage::Memory));
            }
        }
    }
}

impl Shared {
    fn push(&mut self, frame: Bytes) {
        self.unread += frame.len();
        self.inflow.unread.fetch_add(frame.len(), Relaxed);
        if frame.len() < SMALL_FRAME {
            self.joined.extend_from_slice(&frame);
        }
        if !self.joined.is_empty() && frame.len().max(self.joined.len()) >= SMALL_FRAME {
            self.chunks.push_back(std::mem::take(&mut self.joined).freeze());
        }
        if frame.len() >= SMALL_FRAME {
            self.chunks.push_back(frame);
        }
    }

    fn pop(&mut self) -> Option<Bytes> {
        if self.unread == 0 {
            return None;
        }
        let chunk =
            self.chunks.pop_front().unwrap_or_else(|| std::mem::take(&mut self.joined).freeze());
        self.forget(chunk.len());
        if let Some(hold) = &self.hold {
            hold.moved();
            hold.keep(self.unread);
        }
        Some(chunk)
    }

    fn discard(&mut self, why: Error) {
        self.abandon();
        (self.chunks, self.joined, self.hold) = Default::default();
        self.stream = Err(Some(why));
    }

    /// Returns the flow-control capacity of the unread bytes to the connection, because they will never be read.
    fn abandon(&mut self) {
        if let (Ok(stream), 1..) = (&mut self.stream, self.unread) {
            let _ = stream.flow_control().release_capacity(self.unread);
        }
        self.forget(self.unread);
    }

    fn forget(&mut self, bytes: usize) {
        self.unread -= bytes;
        self.inflow.unread.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.abandon();
    }
}
