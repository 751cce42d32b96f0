//! A connection's byte stream, which the protocol reads and writes while Lily watches it.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::coop;
use tokio_rustls::server::TlsStream;

use crate::sync::lock;

/// How much is read ahead of the protocol, to see whether the stream ends behind it.
const MOST_AHEAD: usize = 16 * 1024;

/// A byte stream that a client is at the other end of.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes the coming close a reset, which also discards what the kernel has not sent.
    fn reset_on_close(&self) {}
}

impl Socket for TcpStream {
    fn reset_on_close(&self) {
        let _ = self.set_zero_linger();
    }
}

impl Socket for TlsStream<Box<dyn Socket>> {
    fn reset_on_close(&self) {
        self.get_ref().0.reset_on_close();
    }
}

/// Only its connection's task locks it; the lock lets that task and the protocol share it.
pub(super) struct Wire(Mutex<State>);

pub(super) struct State {
    socket: Box<dyn Socket>,
    ahead: BytesMut,
    /// The protocol is waiting for bytes, so it will see their end by itself.
    is_reader_waiting: bool,
    /// The client will send nothing more.
    pub(super) has_ended: bool,
    /// A read or a write has failed.
    pub(super) is_broken: bool,
    /// The last write or flush had to wait.
    pub(super) is_write_blocked: bool,
    /// The protocol has read bytes since it last wrote.
    pub(super) has_news: bool,
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self(Mutex::new(State {
            socket,
            ahead: BytesMut::new(),
            is_reader_waiting: false,
            has_ended: false,
            is_broken: false,
            is_write_blocked: false,
            has_news: false,
        }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    /// Whether the stream starts with `prefix`, without consuming it. `None` if it is empty.
    pub(super) fn poll_starts_with(
        &mut self,
        cx: &mut Context<'_>,
        prefix: &[u8],
    ) -> Poll<Option<bool>> {
        while self.ahead.len() < prefix.len() && prefix.starts_with(&self.ahead) && !self.has_ended
        {
            ready!(self.poll_ahead(cx));
        }
        Poll::Ready((!self.ahead.is_empty()).then(|| self.ahead.starts_with(prefix)))
    }

    /// Looks for the end of the stream while the protocol is not reading.
    pub(super) fn watch(&mut self, cx: &mut Context<'_>) {
        while !self.is_reader_waiting
            && !self.has_ended
            && self.ahead.len() < MOST_AHEAD
            && self.poll_ahead(cx).is_ready()
        {}
    }

    /// Throws away what the client sends. Ready at the end of the stream.
    pub(super) fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.has_ended {
            self.ahead.clear();
            ready!(self.poll_ahead(cx));
            self.has_news = true;
        }
        Poll::Ready(())
    }

    pub(super) fn reset_on_close(&self) {
        self.socket.reset_on_close();
    }

    fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // On the stack, so that waiting for a silent client allocates nothing.
        let mut space = [std::mem::MaybeUninit::uninit(); 4096];
        let mut buffer = ReadBuf::uninit(&mut space);
        let _ = ready!(self.poll_socket(cx, &mut buffer));
        self.ahead.extend_from_slice(buffer.filled());
        Poll::Ready(())
    }

    fn poll_socket(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = match ready!(Pin::new(&mut self.socket).poll_read(cx, buffer)) {
            // Many clients skip TLS's closing alert. HTTP's own framing tells a truncated message.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        };
        self.has_ended |= buffer.filled().len() == before;
        self.is_broken |= result.is_err();
        Poll::Ready(result)
    }

    fn write<T>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl Fn(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut attempt = |cx: &mut Context<'_>| operation(Pin::new(&mut *self.socket), cx);
        let mut result = attempt(cx);
        // A response stream that uses up tokio's budget must not keep its own bytes from going out.
        if result.is_pending() && !coop::has_budget_remaining() {
            result = pin!(coop::unconstrained(poll_fn(attempt))).poll(cx);
        }
        self.is_write_blocked = result.is_pending();
        self.is_broken |= matches!(result, Poll::Ready(Err(_)));
        result
    }
}

impl AsyncRead for &Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state();
        let result = if state.ahead.is_empty() {
            state.poll_socket(cx, buffer)
        } else {
            let length = state.ahead.len().min(buffer.remaining());
            buffer.put_slice(&state.ahead[..length]);
            state.ahead.advance(length);
            if state.ahead.is_empty() {
                state.ahead = BytesMut::new();
            }
            Poll::Ready(Ok(()))
        };
        state.is_reader_waiting = result.is_pending();
        state.has_news |= result.is_ready();
        result
    }
}

impl AsyncWrite for &Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        state.has_news = false;
        state.write(cx, |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        state.has_news = false;
        state.write(cx, |socket, cx| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.state().socket.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state().write(cx, |socket, cx| socket.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A client that has read everything and gone makes this fail, and that breaks nothing.
        self.state().write(cx, |socket, cx| socket.poll_shutdown(cx).map(|_| Ok(())))
    }
}
