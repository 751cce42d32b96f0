//! A test's request, before it is sent and while it runs.

use std::pin::Pin;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method, Version};
use lily::CancellationToken;
use serde::Serialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::connection::{ResponseHead, send_http1, send_http2};
use super::{HOST, TestApp, TestResponse, settle};
use crate::support::opaque_debug;

/// A request that is being prepared. Await it for its response, or [`send`](Self::send) it to act
/// while it runs.
///
/// As suits a test, it panics on a malformed target or header, and if no response comes.
#[derive(Debug)]
#[must_use = "a request is sent when it is awaited"]
pub struct TestRequest {
    app: TestApp,
    head: http::request::Builder,
    body: Bytes,
    is_admin: bool,
}

impl TestRequest {
    pub(super) fn new(app: TestApp, method: Method, target: &str) -> Self {
        let origin = if target.starts_with('/') { format!("http://{HOST}") } else { String::new() };
        let head = http::Request::builder().method(method).uri(origin + target);
        Self { app, head: head.version(Version::HTTP_2), body: Bytes::new(), is_admin: false }
    }

    /// Sends it to the admin listener, which the app must have.
    pub fn admin(self) -> Self {
        Self { is_admin: true, ..self }
    }

    /// Sends it over HTTP/1.1, in place of HTTP/2.
    pub fn http1(mut self) -> Self {
        self.head = self.head.version(Version::HTTP_11);
        self
    }

    /// Adds a header.
    pub fn header(
        mut self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    /// Adds `Authorization: Bearer`.
    pub fn bearer(self, token: &str) -> Self {
        self.header(http::header::AUTHORIZATION, format!("Bearer {token}"))
    }

    /// Sets the body.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body to `value` as JSON, and says so in `Content-Type`.
    pub fn json(self, value: &impl Serialize) -> Self {
        let body = serde_json::to_vec(value).expect("the request's body cannot be written as JSON");
        self.header(CONTENT_TYPE, "application/json").body(body)
    }

    /// Sends the request, and returns when the app has taken it as far as it can without time passing.
    pub async fn send(self) -> Call {
        let mut request = self.head.body(self.body).expect("the request is malformed");
        assert!(
            request.uri().scheme().is_some(),
            "a target is a path that starts with `/`, or a URL"
        );
        // HTTP/2 sends the host as the target's authority, and refuses a header that disagrees.
        if let Some(host) = request.headers().get(http::header::HOST)
            && let Ok(authority) = host.as_bytes().try_into()
        {
            let mut parts = request.uri().clone().into_parts();
            parts.authority = Some(authority);
            *request.uri_mut() = parts.try_into().expect("it has a scheme and a path");
        }
        let route_for =
            if self.is_admin { lily::App::admin_route_for } else { lily::App::route_for };
        let route = route_for(&self.app, request.method(), request.uri());
        let deadline = route.map(|route| Instant::now() + route.timeout);
        let (io, close) = (self.app.connect(self.is_admin), CancellationToken::new());
        let response = match request.version() {
            Version::HTTP_2 => send_http2(io, request, close.clone()).await,
            _ => send_http1(io, request, close.clone()).await,
        };
        let (response, connection) = (Mutex::new(response.expect(REFUSED)), close.drop_guard());
        settle().await;
        Call { response, deadline, connection }
    }
}

const REFUSED: &str = "the app closed the connection without a response";

impl IntoFuture for TestRequest {
    type Output = TestResponse;
    type IntoFuture = Pin<Box<dyn Future<Output = TestResponse> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.send().await.response().await })
    }
}

/// A request that has been sent. Dropping it closes its connection.
#[must_use = "dropping a call makes its client vanish"]
pub struct Call {
    /// In a lock only so that a `Call` is `Sync`.
    response: Mutex<ResponseHead>,
    deadline: Option<Instant>,
    connection: DropGuard,
}

impl Call {
    /// Moves the clock to the request's deadline: its signal has fired, and its cooperation window has
    /// just begun.
    pub async fn pass_deadline(&self) {
        tokio::time::sleep_until(self.deadline.expect("the request matches no route")).await;
        settle().await;
    }

    /// Makes the client vanish, and returns when the app has noticed.
    pub async fn disconnect(self) {
        drop(self);
        settle().await;
    }

    /// Waits for the response's head.
    pub async fn response(self) -> TestResponse {
        TestResponse::new(self.response.into_inner().await.expect(REFUSED), self.connection)
    }
}

opaque_debug!(Call);
