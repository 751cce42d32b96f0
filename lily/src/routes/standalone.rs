//! `RequestBuilder`, which makes a `Request` without an app, for unit tests.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method};

use crate::container::ContainerBuilder;
use crate::error::{Error, Location, Mistakes, Result};
use crate::pipeline::{RouteInfo, Router};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::settings::Settings;
use crate::support::opaque_debug;
use crate::web::request::{Endpoint, Incoming, Request};

/// Makes a [`Request`] that belongs to no app, to test a guard or an extractor by itself. It has the default settings,
/// and its cancellation signal never fires.
///
/// ```
/// use lily::prelude::*;
/// use lily::FromRequest;
///
/// # #[lily::main] async fn main() -> Result<()> {
/// let head = lily::http::Request::post("/orders/7").header("content-type", "application/json");
/// let mut request = Request::builder(head.body("[1, 2]")?).route("/orders/{id}").build().await?;
/// assert_eq!(request.param("id").as_deref(), Some("7"));
/// assert_eq!(Json::<Vec<u8>>::from_request(&mut request).await?.0, [1, 2]);
/// # Ok(()) }
/// ```
#[must_use]
pub struct RequestBuilder {
    request: http::Request<Bytes>,
    route: Option<&'static str>,
    peer: Option<SocketAddr>,
    settings: Settings,
    services: ContainerBuilder,
}

impl Request {
    /// Begins to make a request for a test.
    pub fn builder(request: http::Request<impl Into<Bytes>>) -> RequestBuilder {
        let (request, (settings, services)) = (request.map(Into::into), Default::default());
        RequestBuilder { request, route: None, peer: None, settings, services }
    }
}

impl RequestBuilder {
    /// Sets the route's template, which gives the request its parameters.
    pub fn route(self, template: &'static str) -> Self {
        Self { route: Some(template), ..self }
    }

    /// Sets the address of the connection's peer.
    pub fn peer(self, address: SocketAddr) -> Self {
        Self { peer: Some(address), ..self }
    }

    /// Changes settings.
    pub fn settings(mut self, edit: impl FnOnce(&mut Settings)) -> Self {
        edit(&mut self.settings);
        self
    }

    /// Supplies what an extractor or a guard takes as a [`Service<T>`](crate::Service).
    pub fn instance<T: ?Sized + Send + Sync + 'static>(self, instance: Arc<T>) -> Self {
        Self { services: self.services.instance(instance), ..self }
    }

    /// Makes the request.
    ///
    /// # Errors
    /// Fails if the route's template is invalid, or if the request's path does not match it.
    ///
    /// # Panics
    /// Panics outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Cancel safe. Dropping the future only discards the request.
    pub async fn build(self) -> Result<Request> {
        let (instances, needs) = self.services.build_supplied(&self.settings).await?;
        let endpoint =
            Endpoint { template: self.route, needs, ..Endpoint::new(&self.settings, &instances) };
        let mut request =
            Request::vacant(ExecutionCancellation::never(), &Arc::new(endpoint), self.peer);
        let (mut head, body) = self.request.into_parts();
        *request.extensions_mut() = std::mem::take(&mut head.extensions);
        // Passed as an unread body, so that the body limits apply when it is read.
        let unread = |body| Incoming::Peeked(Box::new((body, Incoming::Empty)));
        if head.uri.authority().is_none() {
            head.headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
        }
        request.begin(head, unread(body));
        let normalized = request.normalize_head(&mut Default::default());
        normalized.map_err(|why| Error::internal(format!("the request's host {why}")))?;
        if let Some(path) = self.route {
            let (mut router, mut mistakes) = (Router::default(), Mistakes::default());
            let (action, timeout) = ("a test".to_owned(), self.settings.request.timeout);
            let route = RouteInfo {
                method: Method::GET,
                path,
                action,
                location: Location::here(),
                timeout,
            };
            router.add(&route, None, &mut mistakes);
            mistakes.check()?;
            let (_, headers, uri, parameters) = request.target_mut();
            if router.find(&Method::GET, headers, uri, parameters).is_err() {
                return Err(Error::internal(format!("`{uri}` does not match the route `{path}`")));
            }
        }
        Ok(request)
    }
}

opaque_debug!(RequestBuilder);
