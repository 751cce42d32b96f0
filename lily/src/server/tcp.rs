//! A TCP stream that notices a slow reader's progress.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::wire::Socket;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Tcp {
    stream: TcpStream,
    next_retry: Option<Instant>,
}

impl Tcp {
    pub(super) fn new(stream: TcpStream) -> Self {
        // This fails only on a connection that is already dead, which the first read reports.
        let _ = stream.set_nodelay(true);
        Self { stream, next_retry: None }
    }

    /// Tries a write although tokio reports the socket as not writable. Linux reports a full socket as writable only
    /// after a third of its send buffer, which may be megabytes, has drained. That can take a slow client minutes, but
    /// a write succeeds as soon as there is any room.
    #[cold]
    fn retry(&mut self, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let now = Instant::now();
        if self.next_retry.is_some_and(|next| now < next) {
            return Poll::Pending;
        }
        self.next_retry = Some(now + RETRY_PAUSE);
        match SockRef::from(&self.stream).send_vectored(slices) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

impl Socket for Tcp {
    fn reset_on_close(&self) {
        let _ = self.stream.set_zero_linger();
    }

    #[cfg(target_os = "linux")]
    fn set_cork(&self, is_corked: bool) {
        let _ = SockRef::from(&self.stream).set_tcp_cork(is_corked);
    }

    fn is_buffered(&self) -> bool {
        false
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.stream).poll_write(cx, bytes) {
            Poll::Pending => self.retry(&[IoSlice::new(bytes)]),
            written => written,
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            Poll::Pending => self.retry(slices),
            written => written,
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
