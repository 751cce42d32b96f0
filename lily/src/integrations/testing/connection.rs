//! The client's side of one connection in memory, which carries one request.

use std::future::poll_fn;
use std::pin::Pin;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Uri};
use http_body::Body as _;
use hyper_util::rt::TokioIo;
use lily::{Body, BoxError, CancellationToken};
use tokio::io::DuplexStream;

use crate::support::sync::BoxFuture;

pub(super) type ResponseHead = BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>>;

/// Sends `request` over HTTP/2. The connection closes when `close` is cancelled.
pub(super) async fn send_http2(
    io: DuplexStream,
    request: http::Request<Bytes>,
    close: CancellationToken,
) -> Result<ResponseHead, BoxError> {
    let (mut client, connection) = h2::client::handshake(io).await?;
    tokio::spawn(close.run_until_cancelled_owned(connection));
    let (head, body) = request.into_parts();
    let (response, mut stream) =
        client.send_request(http::Request::from_parts(head, ()), body.is_empty())?;
    if !body.is_empty() {
        stream.send_data(body, true)?;
    }
    Ok(Box::pin(async { Ok(response.await?.map(ResponseBody::Http2)) }))
}

/// Sends `request` over HTTP/1.1. The connection closes when `close` is cancelled, unless it has been upgraded.
pub(super) async fn send_http1(
    io: DuplexStream,
    mut request: http::Request<Bytes>,
    close: CancellationToken,
) -> Result<ResponseHead, BoxError> {
    let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    tokio::spawn(close.run_until_cancelled_owned(connection.with_upgrades()));
    let host = HeaderValue::try_from(request.uri().authority().map_or("", |host| host.as_str()))?;
    request.headers_mut().entry(HOST).or_insert(host);
    // hyper writes the target as it is given, and only a proxy expects a scheme and a host there.
    *request.uri_mut() =
        request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    let response = client.send_request(request.map(Body::from));
    Ok(Box::pin(async { Ok(response.await?.map(ResponseBody::Http1)) }))
}

/// A body that is taken off the connection only as it is read.
#[derive(Debug)]
pub(super) enum ResponseBody {
    Http1(hyper::body::Incoming),
    Http2(h2::RecvStream),
}

impl ResponseBody {
    /// The next chunk, which may be empty, or `None` at the end.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, BoxError> {
        match self {
            Self::Http1(body) => {
                let frame = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await.transpose()?;
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
            Self::Http2(body) => {
                let chunk = body.data().await.transpose()?;
                body.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len))?;
                Ok(chunk)
            }
        }
    }
}
