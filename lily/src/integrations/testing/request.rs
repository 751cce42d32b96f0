use std::pin::Pin;

use bytes::Bytes;
use h2::client::ResponseFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method};
use lily::CancellationToken;
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::{TestApp, TestResponse, settle};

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
}

impl TestRequest {
    pub(super) fn new(app: TestApp, method: Method, target: &str) -> Self {
        let head = http::Request::builder().method(method).uri(format!("http://localhost{target}"));
        Self { app, head, body: Bytes::new() }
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
        let head = self.head.body(()).expect("the request is malformed");
        let deadline = self
            .app
            .route_for(head.method(), head.uri())
            .map(|route| Instant::now() + route.timeout);
        let (mut client, connection) =
            h2::client::handshake(self.app.connect()).await.expect(REFUSED);
        let open = CancellationToken::new();
        tokio::spawn(open.clone().run_until_cancelled_owned(connection));
        let (response, mut body) = client.send_request(head, self.body.is_empty()).expect(REFUSED);
        if !self.body.is_empty() {
            body.send_data(self.body, true).expect(REFUSED);
        }
        settle().await;
        Call { response, deadline, connection: open.drop_guard() }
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
#[derive(Debug)]
#[must_use = "dropping a call makes its client vanish"]
pub struct Call {
    response: ResponseFuture,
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
        TestResponse::new(self.response.await.expect(REFUSED), self.connection)
    }
}
