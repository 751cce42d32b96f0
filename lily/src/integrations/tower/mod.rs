//! Runs a tower `Layer` around the app, or mounts a tower `Service` under a path prefix.

mod convert;
mod grpc;
mod layer;
mod mounted;
mod upgrade;

use std::future::poll_fn;

use bytes::Bytes;
use lily::{Body, BoxError, Error, Response, Result};
use tower_service::Service;

pub use self::layer::Inner;
pub(crate) use self::layer::Layered;
pub use self::mounted::Mounted;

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
