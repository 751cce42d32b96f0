//! Runs a tower `Layer` around the app, or mounts a tower `Service` under a path prefix.

mod convert;
mod layer;

use std::future::poll_fn;

use bytes::Bytes;
use lily::integration::Handler;
use lily::{Body, BoxError, Error, Request, Response, Result};
use tower_service::Service;

pub use self::layer::Inner;
pub(crate) use self::layer::Layered;
use crate::support::syntax::with_path;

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

/// A service as a handler.
pub(crate) struct Mounted<S>(pub(crate) S);

impl<S: HttpService> Handler for Mounted<S> {
    fn name(&self) -> String {
        "a mounted service".to_owned()
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        let path = Some(request.path_below_mount()).filter(|path| !path.is_empty()).unwrap_or("/");
        let uri = with_path(request.uri(), path)
            .ok_or_else(|| Error::bad_request("The target has no path."))?;
        let mut outgoing = convert::request(request)?;
        *outgoing.uri_mut() = uri;
        call(self.0.clone(), outgoing).await
    }
}
