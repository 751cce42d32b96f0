//! The client's end of a WebSocket in a test.

use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderMap, StatusCode};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use super::{TestRequest, TestResponse, settle};
use crate::integrations::websocket::Message;

const SEND_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);
const NOT_TAKEN: &str =
    "the app does not read; it may be waiting for the test to `recv` what it has sent";

impl TestRequest {
    /// Sends the request as a WebSocket handshake, over HTTP/1.1. Needs the `websocket` feature.
    ///
    /// # Errors
    /// The response, if the app has answered with another status than 101.
    pub async fn websocket(self) -> Result<TestSocket, TestResponse> {
        let handshake = self.http1().header(CONNECTION, "upgrade").header(UPGRADE, "websocket");
        let mut reply = handshake
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, generate_key())
            .await;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(reply);
        }
        let io = hyper::upgrade::on(&mut reply.response).await.expect("the connection was closed");
        let unlimited = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
        let stream =
            WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Client, Some(unlimited)).await;
        settle().await;
        Ok(TestSocket { stream, headers: reply.headers().clone(), close_code: None })
    }
}

/// An open WebSocket, from [`TestRequest::websocket`]. Dropping it closes its connection.
///
/// It reads, and so answers pings, only during `recv`. If a test lets `server.idle_timeout` pass outside `recv`, the
/// app takes the client for gone.
#[derive(Debug)]
pub struct TestSocket {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    headers: HeaderMap,
    close_code: Option<u16>,
}

impl TestSocket {
    /// The headers of the 101, such as the subprotocol.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Sends a message, and returns when the app has taken it as far as it can without time passing.
    ///
    /// # Panics
    /// If the socket is closed, or the app does not take the message. Each direction holds only 64 KiB, so `recv` the
    /// app's large answers between sends.
    pub async fn send(&mut self, message: impl Into<Message>) {
        let frame = match message.into() {
            Message::Text(text) => Frame::text(text),
            Message::Binary(bytes) => Frame::Binary(bytes),
        };
        let sent = tokio::time::timeout(SEND_LIMIT, self.stream.send(frame)).await;
        sent.expect(NOT_TAKEN).expect("the socket is closed");
        settle().await;
    }

    /// The next message, or `None` once the socket is closed. Cancel safe.
    pub async fn recv(&mut self) -> Option<Message> {
        loop {
            match self.stream.next().await?.ok()? {
                Frame::Text(text) => return Some(text.as_str().into()),
                Frame::Binary(bytes) => return Some(bytes.into()),
                Frame::Close(frame) => self.close_code = frame.map(|frame| frame.code.into()),
                Frame::Ping(_) | Frame::Pong(_) | Frame::Frame(_) => {}
            }
        }
    }

    /// The code with which the app has closed the socket, once `recv` has given `None`.
    pub fn close_code(&self) -> Option<u16> {
        self.close_code
    }

    /// Closes the socket with 1000, discards what the app still sends, and returns when the app has noticed.
    pub async fn close(mut self) {
        let frame = CloseFrame { code: CloseCode::Normal, reason: "".into() };
        // It fails only if the app has closed first.
        let _ = self.stream.close(Some(frame)).await;
        while self.recv().await.is_some() {}
        self.disconnect().await;
    }

    /// Makes the client vanish without a closing handshake, and returns when the app has noticed.
    pub async fn disconnect(self) {
        drop(self);
        settle().await;
    }
}
