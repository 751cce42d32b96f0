//! tower, both ways: a `Layer` around the app, and a `Service` under a prefix.

mod convert;
mod layer;

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use tower_service::Service;

pub use self::layer::Inner;
use crate::container::Instance;
use crate::pipeline::{Mount, MountKind, with_path};
use crate::support::sync::BoxFuture;
use crate::{AppBuilder, Body, BoxError, Error, Location, Request, Response, Result};

/// A tower service that Lily can call.
pub trait HttpService:
    Service<
        http::Request<Body>,
        Response = http::Response<Self::Body>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + Sync
    + 'static
{
    /// The body of its responses.
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<B>,
            Error: Into<BoxError>,
            Future: Send,
        > + Clone
        + Send
        + Sync
        + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

async fn call(mut service: impl HttpService, request: http::Request<Body>) -> Result<Response> {
    poll_fn(|cx| service.poll_ready(cx).map_err(Error::from)).await?;
    Ok(convert::response(service.call(request).await?))
}

fn serve<'a, S: HttpService>(
    service: &'a Instance,
    request: &'a mut Request,
) -> BoxFuture<'a, Result<Response>> {
    let service: &S = service.downcast_ref().expect("it was mounted with one");
    Box::pin(async move {
        let path = Some(request.path_below_mount()).filter(|path| !path.is_empty()).unwrap_or("/");
        let uri = with_path(request.uri(), path)?;
        let mut outgoing = convert::request(request)?;
        *outgoing.uri_mut() = uri;
        call(service.clone(), outgoing).await
    })
}

impl AppBuilder {
    /// Gives every request under `prefix` that no action takes to a tower service, such as an axum `Router`,
    /// with the prefix taken off its path. At `"/"`, routes can move over to Lily one by one.
    ///
    /// It runs behind the app's middleware and guards, within the deadline and `request.upload_limit`, and finds
    /// the request's `ExecutionCancellation` and the peer's `SocketAddr` among the extensions. It cannot upgrade
    /// the connection or send trailers.
    #[track_caller]
    pub fn mount<S: HttpService>(mut self, prefix: &'static str, service: S) -> Self {
        let target = Ok((Arc::new(service) as Instance, serve::<S> as _));
        let name = "a mounted service".to_owned();
        self.policies.mounts.push(Mount {
            prefix,
            name,
            location: Location::here(),
            kind: MountKind::Service,
            target,
        });
        self
    }
}
