//! The response to a test's request.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use lily::{Error, Result};
use serde::de::DeserializeOwned;
use tokio_util::sync::DropGuard;

use super::connection::ResponseBody;
use super::settle;

/// A response whose head has arrived. Its body arrives as it is read, so one that is never read
/// stands for a client that has stalled.
#[derive(Debug)]
pub struct TestResponse {
    pub(super) response: http::Response<ResponseBody>,
    _connection: DropGuard,
}

impl TestResponse {
    pub(super) fn new(response: http::Response<ResponseBody>, connection: DropGuard) -> Self {
        Self { response, _connection: connection }
    }

    /// The status.
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The next chunk of the body, or `None` at its end. Cancel safe.
    ///
    /// # Errors
    /// If the response was cut.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let body = self.response.body_mut();
        let cut = |cause| Error::internal(format!("the response was cut: {cause}"));
        while let Some(chunk) = body.chunk().await.map_err(cut)? {
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// The rest of the body. Panics if the response was cut.
    pub async fn bytes(mut self) -> Bytes {
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await.expect("the body is incomplete") {
            whole.extend_from_slice(&chunk);
        }
        whole.into()
    }

    /// The rest of the body as text. Panics if it is not UTF-8.
    pub async fn text(self) -> String {
        String::from_utf8(self.bytes().await.into()).expect("the body is not text")
    }

    /// The body as JSON. Panics, and shows the body, if it does not parse.
    pub async fn json<T: DeserializeOwned>(self) -> T {
        let text = self.text().await;
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}, in the body {text}"))
    }

    /// Makes the client vanish, and returns when the app has noticed.
    pub async fn disconnect(self) {
        drop(self);
        settle().await;
    }
}
