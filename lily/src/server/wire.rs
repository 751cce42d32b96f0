//! A connection's byte stream. The protocol (hyper or `h2`) reads and writes it, while Lily watches it for a
//! disconnect, a blocked write and the memory in its buffers.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;
use tokio_rustls::server::TlsStream;

use crate::pipeline::RawConnection;
use crate::runtime::load::{Cut, Held, Hold, Wait};
use crate::support::sync::lock;

/// The most bytes that are read ahead of the protocol, to detect an end of stream that follows them.
const MOST_AHEAD: usize = 16 * 1024;
/// The size of one read-ahead. A read by the protocol that returns at least this much counts as part of an upload.
const PIECE: usize = 4000;
/// A read buffer up to this size is part of any connection's cost, and does not count against the memory budget.
const LARGE_BUFFER: usize = 32 * 1024;

/// A byte stream to a client.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes the coming close a reset, which also discards what the kernel has not sent.
    fn reset_on_close(&self) {}

    /// While it is corked, the kernel collects what is written into full packets.
    fn set_cork(&self, _: bool) {}

    /// Whether it may hold written bytes back until it is flushed.
    fn is_buffered(&self) -> bool {
        true
    }
}

impl Socket for TlsStream<Box<dyn Socket>> {
    fn reset_on_close(&self) {
        self.get_ref().0.reset_on_close();
    }

    fn set_cork(&self, is_corked: bool) {
        self.get_ref().0.set_cork(is_corked);
    }
}

/// A socket with a read-ahead buffer, and flags that record how its reads and writes went.
///
/// Only the connection's task uses it. The mutex and the atomics let Lily and the protocol share it by `&` reference,
/// and are never contended. Lock order: `stream`, then the locks behind `hold`.
pub(super) struct Wire {
    stream: Mutex<Stream>,
    /// The protocol has a read pending, so it will see the end of the stream by itself.
    is_reader_waiting: Flag,
    has_ended: Flag,
    is_broken: Flag,
    is_write_blocked: Flag,
    is_buffered: bool,
    is_unflushed: Flag,
    has_read_since_write: Flag,
    /// Since `watch` last cleared this flag, the protocol's latest read returned at least `PIECE` bytes.
    is_flowing: Flag,
    /// `is_write_blocked` has changed since the last `poll_wait`.
    has_moved: Flag,
    is_waiting: Flag,
    is_corked: Flag,
    pub(super) hold: Hold,
    /// The sizes of the protocol's buffers, as counted against the memory budget.
    read_buffer: AtomicUsize,
    unsent: AtomicUsize,
}

struct Stream {
    socket: Box<dyn Socket>,
    ahead: BytesMut,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Flag {
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>, hold: Hold) -> Self {
        Self {
            is_buffered: socket.is_buffered(),
            stream: Mutex::new(Stream { socket, ahead: BytesMut::new() }),
            is_reader_waiting: Flag::default(),
            has_ended: Flag::default(),
            is_broken: Flag::default(),
            is_write_blocked: Flag::default(),
            // TLS may have the end of its handshake still to send.
            is_unflushed: Flag(true.into()),
            has_read_since_write: Flag::default(),
            is_flowing: Flag::default(),
            has_moved: Flag::default(),
            is_waiting: Flag::default(),
            is_corked: Flag::default(),
            hold,
            read_buffer: AtomicUsize::new(0),
            unsent: AtomicUsize::new(0),
        }
    }

    /// Whether writes have become blocked or unblocked since the last `poll_wait`.
    pub(super) fn has_moved(&self) -> bool {
        self.has_moved.get()
    }

    /// Registers a wait for the client, for whom `unsent` bytes are buffered. Ready if the connection is evicted or has
    /// stalled. The stall timeout applies only while a write is blocked.
    pub(super) fn poll_wait(&self, cx: &Context<'_>, unsent: usize, held: Held) -> Poll<Cut> {
        if self.has_moved.get() {
            self.has_moved.set(false);
            self.hold.moved();
        }
        self.is_waiting.set(true);
        self.count(&self.unsent, unsent);
        let kind = if self.is_write_blocked() { Wait::Timed } else { Wait::Untimed };
        self.hold.poll_wait(cx, kind, held)
    }

    #[inline]
    pub(super) fn end_wait(&self) {
        if self.is_waiting.get() {
            self.is_waiting.set(false);
            self.hold.moved();
            self.count(&self.unsent, 0);
        }
    }

    /// Notes that the protocol has dropped its buffers.
    pub(super) fn forget_buffers(&self) {
        self.end_wait();
        self.count(&self.read_buffer, 0);
    }

    fn count(&self, part: &AtomicUsize, bytes: usize) {
        if part.swap(bytes, Ordering::Relaxed) != bytes {
            self.hold.keep(
                self.read_buffer.load(Ordering::Relaxed) + self.unsent.load(Ordering::Relaxed),
            );
        }
    }

    #[inline(always)]
    fn poll_into(
        &self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.capacity() > LARGE_BUFFER {
            self.poll_large_read(stream, cx, buffer)
        } else {
            self.poll_socket(stream, cx, buffer)
        }
    }

    /// The protocol's buffer grows while reads fill it, so reads are kept small while memory is tight.
    #[cold]
    fn poll_large_read(
        &self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Count twice: the body's reader may still hold the previous buffer.
        self.count(&self.read_buffer, 2 * buffer.capacity());
        let memory = &self.hold.load().memory;
        if !memory.is_tight() {
            return self.poll_socket(stream, cx, buffer);
        }
        let mut part =
            ReadBuf::new(buffer.initialize_unfilled_to(memory.portion().min(buffer.remaining())));
        let result = self.poll_socket(stream, cx, &mut part);
        let length = part.filled().len();
        buffer.advance(length);
        result
    }

    /// Whether the client will send nothing more.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    /// Whether a read or a write has failed.
    pub(super) fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    /// Whether the last write or flush had to wait.
    pub(super) fn is_write_blocked(&self) -> bool {
        self.is_write_blocked.get()
    }

    /// Whether the protocol has read bytes since it last wrote.
    pub(super) fn has_read_since_write(&self) -> bool {
        self.has_read_since_write.get()
    }

    /// Whether there are bytes to read, as opposed to the end of the stream.
    pub(super) fn poll_has_input(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut stream = lock(&self.stream);
        if stream.ahead.is_empty() && !self.has_ended() {
            ready!(self.poll_ahead(&mut stream, cx));
        }
        Poll::Ready(!stream.ahead.is_empty())
    }

    /// Whether the stream starts with `prefix`, without consuming it. `None` if it is empty.
    pub(super) fn poll_starts_with(
        &self,
        cx: &mut Context<'_>,
        prefix: &[u8],
    ) -> Poll<Option<bool>> {
        let mut stream = lock(&self.stream);
        while stream.ahead.len() < prefix.len()
            && prefix.starts_with(&stream.ahead)
            && !self.has_ended()
        {
            ready!(self.poll_ahead(&mut stream, cx));
        }
        Poll::Ready((!stream.ahead.is_empty()).then(|| stream.ahead.starts_with(prefix)))
    }

    /// Clears the record of the protocol's pending read. If the protocol still waits, its next poll records that again.
    pub(super) fn forget_reader(&self) {
        self.is_reader_waiting.set(false);
    }

    /// Reads ahead to detect a disconnect while the protocol is not reading.
    pub(super) fn watch(&self, cx: &mut Context<'_>) {
        if self.is_reader_waiting.get() {
            return;
        }
        // Do not read ahead of an active upload, which would copy it. The next poll sees whether it has stopped.
        if self.is_flowing.get() {
            self.is_flowing.set(false);
            return cx.waker().wake_by_ref();
        }
        let mut stream = lock(&self.stream);
        while !self.has_ended()
            && stream.ahead.len() < MOST_AHEAD
            && self.poll_ahead(&mut stream, cx).is_ready()
        {}
    }

    /// Throws away what the client has sent. Ready with whether there may be more.
    pub(super) fn poll_discard(&self, cx: &mut Context<'_>) -> Poll<bool> {
        lock(&self.stream).ahead.clear();
        self.poll_has_input(cx)
    }

    /// Puts back bytes that the protocol has read and not used.
    pub(super) fn unread(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let ahead = &mut lock(&self.stream).ahead;
            *ahead = [bytes, ahead].concat()[..].into();
        }
    }

    /// Takes out the socket and the bytes that were read ahead. Later reads of this `Wire` see the end of the stream.
    pub(super) fn take(&self) -> RawConnection {
        self.forget_buffers();
        self.set_cork(false);
        let Stream { socket, ahead } = &mut *lock(&self.stream);
        (
            Box::new(std::mem::replace(socket, Box::new(Box::pin(tokio::io::empty())))),
            ahead.split().freeze(),
        )
    }

    /// Writes a few bytes directly, bypassing the protocol. Writes nothing if the socket is full.
    pub(super) fn write_now(&self, bytes: &[u8]) {
        let written = self.write(&mut Context::from_waker(Waker::noop()), |socket, cx| {
            socket.poll_write(cx, bytes)
        });
        // After a partial write, anything that follows would be corrupt.
        if matches!(written, Poll::Ready(Ok(length)) if length < bytes.len()) {
            self.is_broken.set(true);
        }
    }

    #[inline]
    pub(super) fn set_cork(&self, is_corked: bool) {
        if self.is_corked.get() != is_corked {
            self.is_corked.set(is_corked);
            lock(&self.stream).socket.set_cork(is_corked);
        }
    }

    pub(super) fn reset_on_close(&self) {
        lock(&self.stream).socket.reset_on_close();
    }

    fn poll_ahead(&self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<()> {
        // On the stack, so that waiting for a silent client allocates nothing.
        let mut space = [MaybeUninit::uninit(); PIECE];
        let mut buffer = ReadBuf::uninit(&mut space);
        let _ = ready!(self.poll_socket(stream, cx, &mut buffer));
        stream.ahead.extend_from_slice(buffer.filled());
        Poll::Ready(())
    }

    #[inline]
    fn poll_socket(
        &self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut *stream.socket).poll_read(cx, buffer));
        if buffer.filled().len() > before {
            return Poll::Ready(result);
        }
        self.has_ended.set(true);
        match result {
            // Many clients skip TLS's `close_notify`, so that is no error. HTTP's own framing reveals a truncated
            // message.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                self.is_broken.set(true);
                Poll::Ready(Err(error))
            }
            _ => Poll::Ready(Ok(())),
        }
    }

    fn write(
        &self,
        cx: &mut Context<'_>,
        operation: impl Fn(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.has_read_since_write.set(false);
        self.is_unflushed.set(self.is_buffered);
        self.send(cx, operation)
    }

    fn send<T>(
        &self,
        cx: &mut Context<'_>,
        operation: impl Fn(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut stream = lock(&self.stream);
        let mut attempt = |cx: &mut Context<'_>| operation(Pin::new(&mut *stream.socket), cx);
        let mut result = attempt(cx);
        // Retry without tokio's budget: a response stream that has used it up must not block the write of its own
        // bytes.
        if result.is_pending() && !coop::has_budget_remaining() {
            result = pin!(coop::unconstrained(poll_fn(attempt))).poll(cx);
        }
        if self.is_write_blocked.get() != result.is_pending() {
            self.is_write_blocked.set(result.is_pending());
            self.has_moved.set(true);
        }
        if let Poll::Ready(Err(_)) = result {
            self.is_broken.set(true);
        }
        result
    }
}

impl AsyncRead for &Wire {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut stream = lock(&self.stream);
        let result = if stream.ahead.is_empty() {
            self.poll_into(&mut stream, cx, buffer)
        } else {
            let length = stream.ahead.len().min(buffer.remaining());
            buffer.put_slice(&stream.ahead[..length]);
            stream.ahead.advance(length);
            if stream.ahead.is_empty() {
                stream.ahead = BytesMut::new();
                // Read from the socket too, or the protocol would never get more in one read than was read ahead. An
                // error is recorded in `has_ended` and `is_broken`.
                if length >= PIECE && buffer.remaining() > 0 && !self.has_ended() {
                    let _ = self.poll_into(&mut stream, cx, buffer);
                }
            }
            Poll::Ready(Ok(()))
        };
        self.is_reader_waiting.set(result.is_pending());
        if result.is_ready() {
            self.has_read_since_write.set(true);
            self.is_flowing.set(buffer.filled().len() >= PIECE);
        }
        result
    }
}

impl AsyncWrite for &Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |socket, cx| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        lock(&self.stream).socket.is_write_vectored()
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_unflushed.get() {
            ready!(self.send(cx, |socket, cx| socket.poll_flush(cx)))?;
            self.is_unflushed.set(false);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Ignore the error: shutdown fails if the client has read everything and closed, which is harmless.
        self.send(cx, |socket, cx| socket.poll_shutdown(cx).map(|_| Ok(())))
    }
}
