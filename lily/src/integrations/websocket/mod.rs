//! WebSockets. Each socket runs as part of the request that opened it, whose deadline no longer applies after the
//! upgrade.

mod connection;
mod metered;
mod session;
mod socket;

use headers::{Connection, HeaderMapExt, SecWebsocketAccept, SecWebsocketKey, Upgrade};
use http::header::{SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, Method, StatusCode, Version};
use lily::integration::switch_to;
use lily::{Error, FromRequest, OptionalFromRequest, Request, Response, Result};

use self::session::{Limits, Session};
pub use self::socket::{Message, WebSocket};

/// The extractor that turns a GET action into a WebSocket endpoint.
///
/// Guards and middleware run first, as for any request. A page of another origin gets 403, unless the route's
/// CORS policy allows that origin, and its credentials if it sends any. The request's scope then
/// lives as long as the socket.
///
/// ```
/// use lily::prelude::*;
///
/// async fn echo(upgrade: WebSocketUpgrade) -> Response {
///     upgrade.accept(async |mut socket| {
///         while let Some(message) = socket.recv().await {
///             socket.send(message).await?;
///         }
///         Ok(())
///     })
/// }
/// ```
#[derive(Debug)]
pub struct WebSocketUpgrade {
    key: SecWebsocketKey,
    offered: Vec<String>,
    protocol: Option<HeaderValue>,
    limits: Limits,
}

#[diagnostic::do_not_recommend]
impl FromRequest for WebSocketUpgrade {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let headers = request.headers();
        let is_handshake = Self::is_present(request)
            && (request.method(), request.version()) == (&Method::GET, Version::HTTP_11)
            && !request.has_body()
            && headers
                .typed_get::<Connection>()
                .is_some_and(|connection| connection.contains(UPGRADE))
            && headers.get(SEC_WEBSOCKET_VERSION).is_some_and(|version| version == "13");
        let Some(key) = headers.typed_get().filter(|_| is_handshake) else {
            let refusal = Error::new(
                StatusCode::UPGRADE_REQUIRED,
                "This route takes a WebSocket handshake over HTTP/1.1.",
            );
            let refusal = refusal.with_header(UPGRADE, HeaderValue::from_static("websocket"));
            return Err(refusal.with_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")));
        };
        request.check_upgrade_origin()?;
        let offered = crate::support::syntax::items(headers, SEC_WEBSOCKET_PROTOCOL)
            .map(str::to_owned)
            .collect();
        Ok(Self { key, offered, protocol: None, limits: Limits::of(request) })
    }
}

impl OptionalFromRequest for WebSocketUpgrade {
    fn is_present(request: &Request) -> bool {
        request
            .headers()
            .get(UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    }
}

impl WebSocketUpgrade {
    /// Agrees on the first of these subprotocols that the client offers, and tells which that is.
    pub fn choose_protocol<'a>(
        &mut self,
        supported: impl IntoIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        let chosen = supported
            .into_iter()
            .find(|name| self.offered.iter().any(|offered| offered == name))?;
        self.protocol = chosen.try_into().ok();
        Some(chosen)
    }

    /// Sets the most bytes in a message from the client, in place of `request.message_limit`.
    #[must_use]
    pub fn message_limit(mut self, bytes: usize) -> Self {
        self.limits.message = bytes;
        self
    }

    /// The response that opens the socket. `handler` runs once it has been sent, and when it returns the
    /// socket is closed: with 1000, with 1001 at shutdown, or with 1011 if it failed.
    pub fn accept<F>(self, handler: impl FnOnce(WebSocket) -> F + Send + 'static) -> Response
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let Self { key, protocol, limits, .. } = self;
        let mut response =
            switch_to(Session::new(Box::new(|socket| Box::pin(handler(socket))), limits));
        let headers = response.headers_mut();
        headers.typed_insert(Connection::upgrade());
        headers.typed_insert(Upgrade::websocket());
        headers.typed_insert(SecWebsocketAccept::from(key));
        headers.extend(protocol.map(|protocol| (SEC_WEBSOCKET_PROTOCOL, protocol)));
        response
    }
}

impl lily::openapi::Input for WebSocketUpgrade {
    fn describe(operation: &mut lily::openapi::Operation<'_>) {
        operation.response(101, "The connection becomes a WebSocket.", None);
    }
}
