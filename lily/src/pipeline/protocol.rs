//! The API for taking over an HTTP/1.1 connection with another protocol, after a 101 response.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::UPGRADE;
use http::{StatusCode, Version};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::error::{CancelReason, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::support::opaque_debug;
use crate::support::sync::{BoxFuture, lock};
use crate::web::request::Request;
use crate::web::response::Response;

/// A protocol that takes over a connection once the 101 response has been sent. See [`switch_to`].
///
/// The request and its scope last as long as the protocol runs. The request no longer has a deadline, and its
/// cancellation signal fires as soon as shutdown begins to drain.
///
/// ```
/// use lily::http::HeaderValue;
/// use lily::integration::{Protocol, Upgraded, switch_to};
/// use lily::prelude::*;
///
/// struct Echo;
///
/// impl Protocol for Echo {
///     const NAME: &str = "echo";
///
///     async fn run(&mut self, connection: Upgraded) -> Result<()> {
///         let cancellation = connection.cancellation().clone();
///         let (mut reader, mut writer) = lily::tokio::io::split(connection);
///         cancellation.run(lily::tokio::io::copy(&mut reader, &mut writer)).await??;
///         Ok(())
///     }
/// }
///
/// async fn echo() -> Response {
///     let mut response = switch_to(Echo);
///     response.headers_mut().insert("connection", HeaderValue::from_static("upgrade"));
///     response.headers_mut().insert("upgrade", HeaderValue::from_static("echo"));
///     response
/// }
/// ```
pub trait Protocol: Send + 'static {
    /// The protocol's name in log messages.
    const NAME: &'static str;

    /// Runs the protocol. The future is dropped one cooperation window (`request.cooperation`) after the cancellation
    /// signal fires.
    ///
    /// # Errors
    ///
    /// Lily logs a panic, or an error other than a cancellation, and then calls `close` with `has_failed` set.
    fn run(&mut self, connection: Upgraded) -> impl Future<Output = Result<()>> + Send;

    /// Closes the protocol, for example by sending a last message. It runs however `run` has ended, and is dropped
    /// after one more cooperation window. `has_failed` is true after a panic, or an error other than a cancellation.
    fn close(&mut self, has_failed: bool) -> impl Future<Output = ()> + Send {
        let _ = has_failed;
        async {}
    }
}

/// A 101 response, to which the caller adds the headers of its handshake. Check first that the request asks for your
/// protocol. One that is not HTTP/1.1, or has no `Upgrade` header, gets 426. Then, or if the response is replaced or
/// cannot be sent, `protocol` is dropped without running.
pub fn switch_to(protocol: impl Protocol) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.extensions_mut().insert(NextProtocol(Arc::new(Mutex::new(Some(Box::new(protocol))))));
    response
}

/// The response extension in which a 101 carries its protocol. The `Arc<Mutex<_>>` is there only because an extension
/// must be `Clone` and `Sync`.
#[derive(Clone)]
pub(super) struct NextProtocol(Arc<Mutex<Option<Box<dyn AnyProtocol>>>>);

impl NextProtocol {
    pub(super) fn take(self) -> Option<Box<dyn AnyProtocol>> {
        lock(&self.0).take()
    }
}

/// A type-erased [`Protocol`].
pub(super) trait AnyProtocol: Send {
    fn name(&self) -> &'static str;
    fn run(&mut self, connection: Upgraded) -> BoxFuture<'_, Result<()>>;
    fn close(&mut self, has_failed: bool) -> BoxFuture<'_, ()>;
}

impl<P: Protocol> AnyProtocol for P {
    fn name(&self) -> &'static str {
        P::NAME
    }

    // Call inside the async block, so that a panic is also caught in a method that runs code before it returns its
    // future.
    fn run(&mut self, connection: Upgraded) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { Protocol::run(self, connection).await })
    }

    fn close(&mut self, has_failed: bool) -> BoxFuture<'_, ()> {
        Box::pin(async move { Protocol::close(self, has_failed).await })
    }
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A socket that no longer speaks HTTP, with the bytes that were read from it but not consumed.
pub(crate) type RawConnection = (Box<dyn Io>, Bytes);

/// The connection of a [`Protocol`], from the first byte after the request.
pub struct Upgraded {
    pub(super) io: Box<dyn Io>,
    pub(super) read_ahead: Bytes,
    pub(super) disconnect: Disconnect,
}

impl Upgraded {
    /// The request's cancellation signal.
    pub fn cancellation(&self) -> &ExecutionCancellation {
        &self.disconnect.cancellation
    }

    /// A handle for telling Lily that the client has disconnected. After the upgrade, only the protocol can detect
    /// that.
    pub fn disconnect(&self) -> Disconnect {
        self.disconnect.clone()
    }
}

/// Reports a client's disconnect to Lily. See [`Upgraded::disconnect`].
#[derive(Clone, Debug)]
pub struct Disconnect {
    pub(super) cancellation: ExecutionCancellation,
    pub(super) cancels: bool,
}

impl Disconnect {
    /// Fires the request's cancellation signal, if the route cancels on a disconnect. By default GET, HEAD and OPTIONS
    /// requests do, and `#[on_disconnect]` overrides that.
    pub fn report(&self) {
        if self.cancels {
            self.cancellation.raise(CancelReason::ClientDisconnected);
        }
    }
}

impl AsyncRead for Upgraded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read_ahead.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buffer);
        }
        let length = self.read_ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.read_ahead.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Upgraded {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

opaque_debug!(Upgraded);

/// Whether a 101 may answer `request`.
pub(super) fn may_switch(request: &Request) -> bool {
    request.version() == Version::HTTP_11 && request.headers().contains_key(UPGRADE)
}
