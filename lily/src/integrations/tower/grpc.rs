//! gRPC's deadline and statuses, for a mounted service.
//!
//! Inside Lily a failed call has the HTTP status that stands for its code, so that middleware, metrics and the request's
//! transaction see that it has failed. It becomes gRPC's 200 with a `grpc-status` only as it leaves.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_core::Stream;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use lily::integration::{Conventions, Trailers};
use lily::{Body, Cancelled, Error, ExecutionCancellation, Request, Response, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::{HttpService, convert};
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
    request.version() == http::Version::HTTP_2 && has_grpc_type(request.headers())
}

fn has_grpc_type(headers: &HeaderMap) -> bool {
    media_type(headers)
        .split('+')
        .next()
        .is_some_and(|kind| kind.eq_ignore_ascii_case("application/grpc"))
}

/// Marks a response whose 200 was replaced by the status for its `grpc-status`.
#[derive(Clone)]
struct Replaced;

/// For any mounted service, since one that speaks gRPC-Web fails with a 200 too.
pub(super) struct Statuses;

impl Conventions for Statuses {
    fn finish(&self, _: &Request, response: &mut Response) {
        if response.extensions().get::<Replaced>().is_some() {
            *response.status_mut() = StatusCode::OK;
        }
    }
}

/// For a service that is said to speak gRPC. A client must not be able to choose these rules for any other.
pub(super) struct Calls;

impl Conventions for Calls {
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
            return Statuses.finish(request, response);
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

/// The HTTP status for the failure that these headers or trailers report. A server's error is logged with its message.
fn note_failure(headers: &HeaderMap) -> Option<StatusCode> {
    let code = digits(headers.get(STATUS).filter(|code| *code != "0")?.as_bytes());
    let status = CODES.iter().find(|(known, _)| Some(*known) == code).map_or(500, |it| it.1);
    if status >= 500 && status != 501 {
        let message = percent_decode(headers.get(MESSAGE).map_or(b"", HeaderValue::as_bytes));
        tracing::error!(code, error = &*message.decode_utf8_lossy(), "a gRPC call has failed");
    }
    StatusCode::from_u16(status).ok()
}

fn with_status(mut response: Response) -> Response {
    if response.status() == StatusCode::OK
        && let Some(status) = note_failure(response.headers())
    {
        *response.status_mut() = status;
        response.extensions_mut().insert(Replaced);
    }
    response
}

/// For a request that is not served as a call. tonic answers one on any version of HTTP and with any type.
pub(super) fn judge_other(request: &Request, response: Response) -> Result<Response> {
    if has_grpc_type(response.headers()) && is_call(request) {
        return Err(Error::internal("a gRPC service must be mounted with `Mounted::grpc`"));
    }
    Ok(with_status(response))
}

/// Gives a failed call its HTTP status, and makes a stream end with a status when the signal fires.
pub(super) async fn call(
    service: impl HttpService,
    request: http::Request<Body>,
    cancellation: &ExecutionCancellation,
) -> Result<Response> {
    let interruption = Interruption { cancellation: cancellation.clone(), upload: Arc::default() };
    let upload = Arc::clone(&interruption.upload);
    let note = move |error| {
        let error = Error::from(error);
        upload.get_or_init(|| (error.status(), error.message().unwrap_or_default().to_owned()));
        error.into_std()
    };
    let request = request.map(|body| Body::from_stream(convert::chunks(body.map_err(note))));
    let mut response = super::call(service, request).await?;
    match response.headers().get(STATUS) {
        Some(code) if code == "0" => {}
        Some(_) => return interruption.error().map_or_else(|| Ok(with_status(response)), Err),
        None if response.body().as_bytes().is_some() => {}
        None => {
            let (trailers, signal) = (Trailers::of(&mut response), cancellation.clone());
            let signal = Box::pin(async move { signal.cancelled().await });
            let body = std::mem::take(response.body_mut());
            let messages =
                Messages { body, trailers, signal, interruption, polls: 0, began_at_once: false };
            *response.body_mut() = Body::from_stream(messages);
        }
    }
    Ok(response)
}

/// What Lily has done to a call. A service that fails after that has most likely failed of it, and cannot know why.
struct Interruption {
    cancellation: ExecutionCancellation,
    /// Why the request's body broke off, as at a limit.
    upload: Arc<OnceLock<(StatusCode, String)>>,
}

impl Interruption {
    fn error(&self) -> Option<Error> {
        let of_upload =
            || self.upload.get().map(|(status, message)| Error::new(*status, message.clone()));
        self.cancellation.reason().map(|reason| Cancelled::new(reason).into()).or_else(of_upload)
    }
}

/// A response's messages. Lily would cut them at the end of the cooperation window, which a client takes for an internal
/// error and does not retry.
struct Messages {
    body: Body,
    trailers: Trailers,
    signal: BoxFuture<'static, ()>,
    interruption: Interruption,
    polls: u8,
    began_at_once: bool,
}

impl Stream for Messages {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = Pin::new(&mut self.body).poll_next(cx);
        self.polls = self.polls.saturating_add(1);
        if self.polls == 1 && matches!(next, Poll::Ready(Some(Ok(_)))) {
            self.began_at_once = true;
            return next;
        }
        if next.is_pending() && self.signal.as_mut().poll(cx).is_pending() {
            return next;
        }
        let has_ended = matches!(next, Poll::Ready(None));
        if !has_ended && self.interruption.cancellation.reason().is_none() {
            return next;
        }
        let own = self.trailers.take().unwrap_or_default();
        // A unary call gives its message and its status at once. It may have been committed, so it is never cut. Any other
        // stream may have ended only because of the signal, and must not pass for whole.
        let is_unary = self.polls == 2 && self.began_at_once;
        let has_succeeded = own.get(STATUS).is_some_and(|code| code == "0");
        self.trailers.set(
            match self.interruption.error().filter(|_| !(is_unary && has_succeeded)) {
                Some(error) => failure(error.status(), error.message()),
                None => {
                    note_failure(&own);
                    own
                }
            },
        );
        self.body = Body::empty();
        Poll::Ready(None)
    }
}
