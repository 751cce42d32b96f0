//! Runs a tower layer as a middleware. A layer must own the service inside it, but `next` is borrowed from one request.
//! So the layer wraps `Inner`, which sends each request over a channel back to the `Layered::handle` call it came from.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::StatusCode;
use lily::{Body, BoxError, Exchange, ExecutionCancellation, Middleware, Next, Response, Result};
use tokio::sync::oneshot;
use tower_service::Service;

use super::{HttpService, call, convert};
use crate::support::sync::{BoxFuture, BoxStream, lock};

/// A request that has passed the layer, and where its response is to go.
type Passed = (http::Request<Option<BoxStream<Result<Bytes>>>>, oneshot::Sender<Response>);

/// The channel back to one `Layered::handle` call, carried in the request's extensions. It can be used only once.
#[derive(Clone)]
struct ReturnChannel(Arc<Mutex<Option<oneshot::Sender<Passed>>>>);

/// The rest of Lily's pipeline, as the service inside a layer. See [`AppBuilder::layer`](lily::AppBuilder::layer).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inner;

impl<B> Service<http::Request<B>> for Inner
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<B>) -> Self::Future {
        let return_channel = request
            .extensions_mut()
            .remove()
            .and_then(|ReturnChannel(sender)| lock(&sender).take());
        let request = request
            .map(|body| (!body.is_end_stream()).then(|| Box::pin(convert::chunks(body)) as _));
        let (reply, response) = oneshot::channel();
        if let Some(return_channel) = return_channel {
            let _ = return_channel.send((request, reply));
        } else {
            tracing::error!(
                "a tower layer called the app twice for one request, or dropped the request's extensions"
            );
        }
        Box::pin(async {
            Ok(response.await.unwrap_or_else(|_| {
                let mut failure = Response::new(Body::empty());
                *failure.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                failure
            }))
        })
    }
}

/// A layer around [`Inner`], as a middleware.
pub(crate) struct Layered<S>(pub(crate) S);

impl<S: HttpService> Middleware for Layered<S> {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let (return_channel, passed) = oneshot::channel::<Passed>();
        let mut request = convert::request(exchange.request_mut())?;
        request.extensions_mut().insert(ReturnChannel(Arc::new(Mutex::new(Some(return_channel)))));
        let inside = async {
            if let Ok((passed, mut reply)) = passed.await {
                let ((head, body), request) = (passed.into_parts(), exchange.request_mut());
                (*request.headers_mut(), *request.extensions_mut()) =
                    (head.headers, head.extensions);
                body.into_iter().for_each(|body| request.replace_body(body));
                tokio::select! {
                    biased;
                    response = next.run(exchange) => drop(reply.send(response)),
                    () = reply.closed() => {}
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            response = call(self.0.clone(), request) => response,
            never = inside => never,
        }
    }
}
