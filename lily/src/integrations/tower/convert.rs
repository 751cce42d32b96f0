//! Converts between Lily's requests and responses and those of the `http` crate.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_core::Stream;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, TRAILER};
use http_body::Frame;
use lily::integration::Trailers;
use lily::{Body, BoxError, Error, Request, Response, Result};

use crate::support::syntax::media_type;

/// A copy of the head, with the body moved into it.
pub(super) fn request(request: &mut Request) -> Result<http::Request<Body>> {
    let body =
        if request.has_body() { Body::from_stream(request.body_stream()?) } else { Body::empty() };
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri, head.version) =
        (request.method().clone(), request.uri().clone(), request.version());
    (head.headers, head.extensions) = (request.headers().clone(), request.extensions().clone());
    head.extensions.insert(request.cancellation().clone());
    request.peer_addr().map(|peer| head.extensions.insert(peer));
    Ok(http::Request::from_parts(head, body))
}

pub(super) fn response<B>(response: http::Response<B>) -> Response
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (mut head, body) = response.into_parts();
    // Most layers pass Lily's own body through.
    let mut body = Some(body);
    if let Some(own) =
        (&mut body as &mut dyn Any).downcast_mut::<Option<Body>>().and_then(Option::take)
    {
        return Response::from_parts(head, own);
    }
    let Some(body) = body.filter(|body| !body.is_end_stream()) else {
        return Response::from_parts(head, Body::empty());
    };
    let is_events = media_type(&head.headers).eq_ignore_ascii_case("text/event-stream");
    let length =
        body.size_hint().exact().filter(|_| !is_events && !head.headers.contains_key(TRAILER));
    head.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    let mut response = Response::from_parts(head, Body::empty());
    let chunks = Chunks { body: Box::pin(body), trailers: Some(Trailers::of(&mut response)) };
    *response.body_mut() =
        if is_events { Body::from_events(chunks) } else { Body::from_stream(chunks) };
    response
}

pub(super) fn chunks<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>>(
    body: B,
) -> impl Stream<Item = Result<Bytes>> {
    Chunks { body: Box::pin(body), trailers: None }
}

struct Chunks<B> {
    body: Pin<Box<B>>,
    /// Where a response's trailers go. A request's are dropped.
    trailers: Option<Trailers>,
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>>> Stream for Chunks<B> {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let frame = ready!(self.body.as_mut().poll_frame(cx))
            .transpose()
            .map_err(|error| failure(error.into()))?;
        Poll::Ready(match frame.map(Frame::into_data) {
            Some(Ok(chunk)) => Some(Ok(chunk)),
            // Trailers come last, so they end the body.
            Some(Err(frame)) => {
                if let Some((handle, trailers)) =
                    self.trailers.as_ref().zip(frame.into_trailers().ok())
                {
                    handle.set(trailers);
                }
                None
            }
            None => None,
        })
    }
}

/// Converts a body's error. Exceeding a layer's length limit is the client's fault, and gives 413.
fn failure(error: BoxError) -> Error {
    if error.is::<http_body_util::LengthLimitError>() {
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, "The request's body is too large.")
    } else {
        error.into()
    }
}
