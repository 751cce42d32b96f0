use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use lily::http::{self, HeaderMap, Method, StatusCode};
use lily::{BoxError, Bytes, CancellationToken};
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::{Protocol, eventually};

/// Starts a request such as `request("POST /orders")`.
pub fn request(line: &str) -> http::request::Builder {
    let (method, target) = line.split_once(' ').unwrap();
    http::Request::builder().method(method).uri(target)
}

/// One connection to the server, which can misbehave on demand. Dropping it closes the connection.
pub struct Client {
    sender: Sender,
    /// A second handle on the connection, for what the protocol's client would never do.
    socket: Option<Socket>,
    frozen: CancellationToken,
    connection: JoinHandle<()>,
}

enum Sender {
    Http1(hyper::client::conn::http1::SendRequest<Full<Bytes>>),
    Http2(h2::client::SendRequest<Bytes>),
}

impl Client {
    /// Connects, or fails the test.
    pub async fn connect(address: SocketAddr, protocol: Protocol) -> Self {
        eventually("a connection", Self::try_connect(address, protocol, 65_535)).await.unwrap()
    }

    /// Connects. On HTTP/2 each stream starts with a flow-control window of `window` bytes.
    pub async fn try_connect(
        address: SocketAddr,
        protocol: Protocol,
        window: u32,
    ) -> Result<Self, BoxError> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let socket = Some(SockRef::from(&stream).try_clone()?);
        let io = protocol.secure(stream).await?;
        let (sender, mut connection) = if protocol.is_http2() {
            let mut builder = h2::client::Builder::new();
            let builder =
                builder.initial_window_size(window).initial_connection_window_size(1 << 30);
            let (sender, connection) = builder.handshake(io).await?;
            (Sender::Http2(sender), connection.map(drop).boxed())
        } else {
            let (sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
            (Sender::Http1(sender), connection.map(drop).boxed())
        };
        let frozen = CancellationToken::new();
        let freeze = frozen.clone();
        let connection = tokio::spawn(async move {
            if freeze.run_until_cancelled(&mut connection).await.is_none() {
                std::future::pending::<()>().await;
            }
        });
        Ok(Self { sender, socket, frozen, connection })
    }

    /// Sends a request, and returns the future of its response. On HTTP/2, dropping that resets the stream.
    pub async fn start(
        &mut self,
        head: http::request::Builder,
        body: impl Into<Bytes>,
    ) -> BoxFuture<'static, Result<Reply, BoxError>> {
        let body = body.into();
        match self.try_start(head, body).await {
            Ok(reply) => reply,
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }

    async fn try_start(
        &mut self,
        head: http::request::Builder,
        body: Bytes,
    ) -> Result<BoxFuture<'static, Result<Reply, BoxError>>, BoxError> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                let response =
                    sender.send_request(head.header("host", "localhost").body(Full::new(body))?);
                Ok(async { Ok(Reply(response.await?.map(Body::Http1))) }.boxed())
            }
            Sender::Http2(sender) => {
                let target =
                    format!("http://localhost{}", head.uri_ref().ok_or("malformed target")?);
                let mut sender = sender.clone().ready().await?;
                let (response, mut upload) =
                    sender.send_request(head.uri(target).body(())?, body.is_empty())?;
                if !body.is_empty() {
                    upload.send_data(body, true)?;
                }
                Ok(async { Ok(Reply(response.await?.map(Body::Http2))) }.boxed())
            }
        }
    }

    /// Sends a request and waits for its response's head, or fails the test.
    pub async fn send(&mut self, head: http::request::Builder, body: impl Into<Bytes>) -> Reply {
        eventually("a response", self.start(head, body).await).await.unwrap()
    }

    /// Sends a request with no body, such as `call("GET /orders")`.
    pub async fn call(&mut self, line: &str) -> Reply {
        self.send(request(line), "").await
    }

    /// Sends a request with no body, and returns the future of its response.
    pub async fn begin(&mut self, line: &str) -> impl Future<Output = Reply> + Send + use<> {
        let reply = self.start(request(line), "").await;
        async { eventually("a response", reply).await.unwrap() }
    }

    /// Sends a GET with one header.
    pub async fn get_with(&mut self, target: &str, name: &str, value: &str) -> Reply {
        self.send(http::Request::builder().method(Method::GET).uri(target).header(name, value), "")
            .await
    }

    /// Gives up its second descriptor, and with it `half_close` and `reset`.
    pub fn lean(mut self) -> Self {
        self.socket = None;
        self
    }

    /// Stops reading and writing, and keeps the connection open.
    pub fn freeze(&self) {
        self.frozen.cancel();
    }

    /// Says that it will send no more, and reads on.
    pub fn half_close(&self) {
        let _ = self.socket.as_ref().unwrap().shutdown(Shutdown::Write);
    }

    /// Ends the connection with a TCP reset.
    pub fn reset(self) {
        let _ = self.socket.as_ref().unwrap().set_linger(Some(Duration::ZERO));
    }

    /// Waits until the server has ended the connection.
    pub async fn closed(mut self) {
        eventually("the server to close", &mut self.connection).await.unwrap();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// A response whose body is read on demand.
#[derive(Debug)]
pub struct Reply(http::Response<Body>);

#[derive(Debug)]
enum Body {
    Http1(hyper::body::Incoming),
    Http2(h2::RecvStream),
}

impl Reply {
    /// The status.
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    /// The HTTP version.
    pub fn version(&self) -> http::Version {
        self.0.version()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.0.headers()
    }

    /// One header as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name).map(|value| value.to_str().unwrap())
    }

    /// The next chunk. An error means that the server cut the response.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BoxError> {
        let next = async {
            loop {
                let chunk = match self.0.body_mut() {
                    Body::Http1(body) => {
                        body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok())
                    }
                    Body::Http2(body) => {
                        let chunk = body.data().await.transpose()?;
                        let _ = body
                            .flow_control()
                            .release_capacity(chunk.as_ref().map_or(0, Bytes::len));
                        chunk
                    }
                };
                if chunk.as_ref().is_none_or(|chunk| !chunk.is_empty()) {
                    return Ok(chunk);
                }
            }
        };
        eventually("the body", next).await
    }

    /// The rest of the body, and whether it was complete.
    pub async fn read(mut self) -> (Vec<u8>, bool) {
        let mut whole = Vec::new();
        loop {
            match self.chunk().await {
                Ok(Some(chunk)) => whole.extend_from_slice(&chunk),
                end => return (whole, end.is_ok()),
            }
        }
    }

    /// The rest of the body, which must be complete.
    pub async fn text(self) -> String {
        let (whole, is_complete) = self.read().await;
        assert!(is_complete, "the response was cut after {} bytes", whole.len());
        String::from_utf8(whole).unwrap()
    }

    /// The body as JSON.
    pub async fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.text().await).unwrap()
    }

    /// The body of a problem with this status.
    pub async fn problem(self, status: u16) -> serde_json::Value {
        assert_eq!(self.status(), status);
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        let problem = self.json().await;
        assert_eq!(problem["status"], status);
        problem
    }
}
