//! gRPC's deadline and statuses, for a mounted service.
//!
//! Inside Lily a failed call has the HTTP status that stands for its code, so that middleware, metrics and the request's
//! transaction see that it has failed. It becomes gRPC's 200 with a `grpc-status` only as it leaves.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use lily::integration::{Conventions, Trailers};
use lily::{Body, Cancelled, Error, ExecutionCancellation, Request, Response, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::support::sync::BoxFuture;
use crate::support::syntax::{digits, media_type};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Clients limit the size of headers, commonly to 8 KiB, and an escape takes three bytes for one.
const LONGEST_MESSAGE: usize = 1024;

const UNKNOWN: u64 = 2;
const INVALID_ARGUMENT: u64 = 3;
/// gRPC's codes with their HTTP statuses. Where several have one status, the first is what that status becomes.
const CODES: [(u64, u16); 19] = [
    (INVALID_ARGUMENT, 400),
    (4, 504), // DEADLINE_EXCEEDED
    (4, 408),
    (5, 404),  // NOT_FOUND
    (10, 409), // ABORTED
    (6, 409),  // ALREADY_EXISTS
    (7, 403),  // PERMISSION_DENIED
    (8, 429),  // RESOURCE_EXHAUSTED
    (8, 413),
    (8, 431),
    (9, 412),  // FAILED_PRECONDITION
    (11, 416), // OUT_OF_RANGE
    (12, 501), // UNIMPLEMENTED
    (12, 405),
    (13, 500), // INTERNAL
    (14, 503), // UNAVAILABLE
    (14, 502),
    (16, 401), // UNAUTHENTICATED
    (1, 499),  // CANCELLED
];

/// Whether the request is gRPC's. gRPC-Web has other types, and its trailers in its body.
pub(super) fn is_call(request: &Request) -> bool {
    let kind = media_type(request.headers());
    request.version() == http::Version::HTTP_2
        && kind.split('+').next().is_some_and(|kind| kind.eq_ignore_ascii_case("application/grpc"))
}

pub(super) struct Grpc;

impl Conventions for Grpc {
    fn timeout(&self, request: &Request) -> Option<Duration> {
        let (unit, number) = request.headers().get("grpc-timeout")?.as_bytes().split_last()?;
        let number = digits(number).filter(|_| is_call(request))?;
        Some(match unit {
            b'H' => Duration::from_secs(number.saturating_mul(3600)),
            b'M' => Duration::from_secs(number.saturating_mul(60)),
            b'S' => Duration::from_secs(number),
            b'm' => Duration::from_millis(number),
            b'u' => Duration::from_micros(number),
            b'n' => Duration::from_nanos(number),
            _ => return None,
        })
    }

    /// Every call is a POST, and resetting its stream is how a client cancels it.
    fn cancels_on_disconnect(&self, request: &Request) -> bool {
        is_call(request)
    }

    fn finish(&self, request: &Request, response: &mut Response) {
        if response.status() == StatusCode::OK || !is_call(request) {
            return;
        }
        let (status, body) = (response.status(), std::mem::take(response.body_mut()));
        *response.status_mut() = StatusCode::OK;
        let headers = response.headers_mut();
        if !headers.contains_key(STATUS) {
            let problem = body.as_bytes().and_then(|json| serde_json::from_slice(json).ok());
            let problem: serde_json::Value = problem.unwrap_or_default();
            headers.extend(failure(status, problem["detail"].as_str()));
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
    }
}

fn failure(status: StatusCode, message: Option<&str>) -> HeaderMap {
    let other = if status.is_client_error() { INVALID_ARGUMENT } else { UNKNOWN };
    let code = CODES.iter().find(|(_, known)| *known == status).map_or(other, |(code, _)| *code);
    let message = message.or(status.canonical_reason()).unwrap_or_default();
    let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
    let message = HeaderValue::try_from(utf8_percent_encode(message.trim(), ESCAPED).to_string());
    [(STATUS, code.into())].into_iter().chain(message.ok().map(|it| (MESSAGE, it))).collect()
}

/// Gives a failed call its HTTP status, and makes a stream end with a status when the signal fires.
pub(super) fn watch(
    mut response: Response,
    cancellation: &ExecutionCancellation,
) -> Result<Response> {
    match response.headers().get(STATUS).map(|code| digits(code.as_bytes())) {
        Some(Some(0)) => {}
        Some(code) => {
            // The service has most likely failed because of the signal, and cannot know its reason.
            if let Some(reason) = cancellation.reason() {
                return Err(Cancelled::new(reason).into());
            }
            let status =
                CODES.iter().find(|(known, _)| Some(*known) == code).map_or(500, |it| it.1);
            *response.status_mut() = StatusCode::from_u16(status)?;
        }
        None if response.body().as_bytes().is_some() => {}
        None => {
            let (trailers, signal) = (Trailers::of(&mut response), cancellation.clone());
            let signal = Box::pin(async move { signal.cancelled().await });
            let (body, cancellation) = (std::mem::take(response.body_mut()), cancellation.clone());
            let messages = Messages { body, trailers, signal, cancellation, has_begun: false };
            *response.body_mut() = Body::from_stream(messages);
        }
    }
    Ok(response)
}

/// A response's messages. Lily would cut them at the end of the cooperation window, which a client takes for an internal
/// error and does not retry.
struct Messages {
    body: Body,
    trailers: Trailers,
    signal: BoxFuture<'static, ()>,
    cancellation: ExecutionCancellation,
    has_begun: bool,
}

impl Stream for Messages {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = Pin::new(&mut self.body).poll_next(cx);
        let is_first = next.is_ready() && !std::mem::replace(&mut self.has_begun, true);
        if is_first && matches!(next, Poll::Ready(Some(Ok(_))))
            || next.is_pending() && self.signal.as_mut().poll(cx).is_pending()
        {
            return next;
        }
        let Some(reason) = self.cancellation.reason() else { return next };
        // A unary call that has succeeded may have been committed, so its one message and its status are never replaced.
        if let Some(own) =
            self.trailers.take().filter(|own| own.get(STATUS).is_some_and(|code| code == "0"))
        {
            self.trailers.set(own);
            return next;
        }
        let error = Error::from(Cancelled::new(reason));
        self.trailers.set(failure(error.status(), error.message()));
        self.body = Body::empty();
        Poll::Ready(None)
    }
}
