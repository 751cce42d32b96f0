//! Accepts connections within the limits on connections and file descriptors, and spawns a task for each.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_core::Stream;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::tcp::Tcp;
use super::wire::Socket;
use super::{Server, connection};
use crate::pipeline::Peer;
use crate::runtime::time::{Alarm, Stage};

/// The length of the accept queue. The kernel caps it at its own maximum.
pub(super) const BACKLOG: u32 = 4096;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LAST_BACKOFF: Duration = Duration::from_secs(1);

type Accepted = (Box<dyn Socket>, Option<SocketAddr>);

/// Where connections come from.
pub(crate) enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(super::unix::UnixListener),
    Supplied(Pin<Box<dyn Connections>>),
}

/// A stream of connections that the caller accepts itself.
pub(crate) trait Connections: Send {
    fn poll_socket(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Box<dyn Socket>>>;
}

impl<S: Stream<Item: AsyncRead + AsyncWrite + Send + 'static> + Send> Connections for S {
    fn poll_socket(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Box<dyn Socket>>> {
        self.poll_next(cx).map(|socket| Some(Box::new(Box::pin(socket?)) as _))
    }
}

impl<T: AsyncRead + AsyncWrite + Send> Socket for Pin<Box<T>> {}

impl Listener {
    /// Listens on the first address that `address` resolves to and that can be bound, or on the socket `unix:PATH`.
    pub(crate) async fn bind(address: &str) -> io::Result<Self> {
        // A host may be called `unix`, and then a port follows.
        if let Some(path) =
            address.strip_prefix("unix:").filter(|path| path.parse::<u16>().is_err())
        {
            #[cfg(unix)]
            return super::unix::UnixListener::bind(path.as_ref()).await.map(Self::Unix);
            #[cfg(not(unix))]
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                format!("the socket {path} needs Unix"),
            ));
        }
        let mut bound = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
        for address in tokio::net::lookup_host(address).await? {
            bound = bound.or_else(|_| listen(address));
        }
        bound.map(Self::Tcp)
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    /// For the log. `None` for connections that the caller supplies.
    pub(crate) fn url(&self, has_tls: bool) -> Option<String> {
        #[cfg(unix)]
        if let Self::Unix(listener) = self {
            return Some(format!("unix:{}", listener.path.display()));
        }
        Some(format!("{}://{}", if has_tls { "https" } else { "http" }, self.address()?))
    }

    /// Serves connections until shutdown begins, and then closes.
    pub(crate) async fn run(mut self, server: Arc<Server>) {
        let most = server.settings.server.max_connections.min(Semaphore::MAX_PERMITS);
        let places = Arc::new(Semaphore::new(most));
        let mut alarm = Alarm::new(Arc::clone(&server.pipeline.timeline));
        let drain_began = poll_fn(|cx| match alarm.watch_stage(cx) {
            Stage::Serving => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let accept_all = async {
            while let Ok(place) = Arc::clone(&places).acquire_owned().await {
                server.pipeline.load.room_to_accept().await;
                spawn(&server, self.accept().await, place);
            }
        };
        let follow_certificate = async {
            match &server.tls {
                Some(certificate) => {
                    Arc::clone(certificate).follow(server.settings.server.tls_reload).await
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = drain_began => {}
            () = accept_all => {}
            () = follow_certificate => {}
        }
        // Closing the listener resets the connections in its accept queue, whose clients may have sent their requests
        // already. So accept and serve those first.
        for _ in 0..BACKLOG {
            let Ok(place) = Arc::clone(&places).try_acquire_owned() else { break };
            match self.accept_waiting() {
                Some(Ok(accepted)) => spawn(&server, accepted, place),
                Some(Err(_)) => {}
                None => break,
            }
        }
    }

    /// Asks the kernel for a waiting connection, which tokio may not have been told of yet. `None` if there is none.
    fn accept_waiting(&self) -> Option<io::Result<Accepted>> {
        let accept = |listener: SockRef<'_>| {
            listener.accept().ok().filter(|(socket, _)| socket.set_nonblocking(true).is_ok())
        };
        Some(match self {
            Self::Tcp(listener) => {
                let (socket, peer) = accept(listener.into())?;
                TcpStream::from_std(socket.into()).map(|stream| tuned(stream, peer.as_socket()))
            }
            #[cfg(unix)]
            Self::Unix(listener) => {
                let (socket, _) = accept((&listener.socket).into())?;
                tokio::net::UnixStream::from_std(socket.into())
                    .map(|stream| (Box::new(stream) as _, None))
            }
            Self::Supplied(_) => return None,
        })
    }

    async fn accept(&mut self) -> Accepted {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let accepted = match self {
                Self::Tcp(listener) => {
                    listener.accept().await.map(|(stream, peer)| tuned(stream, Some(peer)))
                }
                #[cfg(unix)]
                Self::Unix(listener) => {
                    listener.socket.accept().await.map(|(stream, _)| (Box::new(stream) as _, None))
                }
                Self::Supplied(connections) => {
                    match poll_fn(|cx| connections.as_mut().poll_socket(cx)).await {
                        Some(socket) => Ok((socket, None)),
                        None => std::future::pending().await,
                    }
                }
            };
            match accepted {
                Ok(accepted) => return accepted,
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                    ) => {}
                // Out of descriptors, most likely. The listener stays ready, so retrying at once would spin.
                Err(error) => {
                    tracing::warn!(%error, retry_in = ?backoff, "cannot accept a connection");
                    tokio::time::sleep(backoff).await;
                    backoff = LAST_BACKOFF.min(backoff * 2);
                }
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Unix, `SO_REUSEADDR` lets a restarted server bind at once. On Windows it would let another process take the
    // port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn tuned(stream: TcpStream, peer: Option<SocketAddr>) -> Accepted {
    (Box::new(Tcp::new(stream)), peer)
}

fn spawn(server: &Arc<Server>, (socket, peer): Accepted, place: OwnedSemaphorePermit) {
    let (server, open) = (Arc::clone(server), server.connections.entry());
    let (descriptor, has_room) = server.pipeline.load.count_connection();
    tokio::spawn(async move {
        let is_surplus = !has_room && !Box::pin(server.pipeline.load.finds_descriptor()).await;
        connection::serve(&server, socket, Peer { address: peer, is_surplus }).await;
        drop((place, open, descriptor));
    });
}
