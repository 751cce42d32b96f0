//! What is recorded of each request: its id, its span, its line in the access log, and its observers' calls.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Span;

use super::observer::AnyState;
use super::{Delivered, Telemetry, contained};
use crate::error::CancelReason;
use crate::support::syntax::is_request_id;
use crate::web::request::Request;
use crate::web::response::Response;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// The telemetry state of one request. It copies what the access log needs, because the request drops its head when it
/// responds. The query and the headers other than the id are not copied, since they may hold credentials.
pub(crate) struct Observation {
    pub(crate) span: Span,
    /// The upgraded connection ended without being cancelled. The request's signal then fires only to stop the tasks
    /// that it spawned, which is not reported as a cancellation.
    pub(crate) has_ended_by_itself: bool,
    began: Instant,
    id: Option<HeaderValue>,
    access: Option<(Method, String, IpAddr)>,
    status: StatusCode,
    /// The state of each observer that watches requests. `None` if its `begin` panicked.
    states: SmallVec<[Option<AnyState>; 1]>,
}

impl Telemetry {
    pub(crate) fn begin(&self, request: &mut Request) -> Box<Observation> {
        let id = self.gives_ids.then(|| identify(request));
        let span = if self.gives_ids || self.is_traced {
            let id = id.as_ref().and_then(|id| id.to_str().ok());
            // At `ERROR` level, so that no filter which lets a line through can disable the span that gives it the id.
            tracing::error_span!(parent: None, "request", id, otel.kind = self.is_traced.then_some("server"))
        } else {
            Span::none()
        };
        let access =
            || (request.method().clone(), request.uri().path().to_owned(), request.client_ip());
        let mut states = SmallVec::new();
        for observer in self.of_requests() {
            states.push(contained(|| observer.begin(request, &span)));
        }
        Box::new(Observation {
            span,
            has_ended_by_itself: false,
            began: Instant::now(),
            id,
            access: self.logs_access.then(access),
            status: StatusCode::OK,
            states,
        })
    }

    /// Records a response that was sent whole, or cut.
    pub(crate) fn responded(&self, observation: &mut Observation, request: &Request, is_cut: bool) {
        let (status, elapsed) = (observation.status, observation.began.elapsed());
        let cancelled = request.cancellation.raised();
        if let Some((method, path, client)) = &observation.access {
            tracing::info!(
                target: "lily::access",
                method = method.as_str(),
                path,
                route = request.route(),
                status = status.as_u16(),
                duration_us = u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX),
                %client,
                cut = is_cut.then_some(true),
                cancelled = cancelled.map(CancelReason::name),
                "request"
            );
        }
        let response = Delivered { status, elapsed, is_cut, cancelled };
        for (observer, state) in self.of_requests().iter().zip(&mut observation.states) {
            state.as_mut().map(|state| contained(|| observer.delivered(state, request, &response)));
        }
    }

    /// Records the end of a request's cleanup. The tasks that it spawned can be cancelled until then.
    pub(crate) fn finished(&self, observation: &mut Observation, request: &Request) {
        let cancelled = request.cancellation.raised().filter(|_| !observation.has_ended_by_itself);
        for (observer, state) in self.of_requests().iter().zip(&mut observation.states) {
            state.take().map(|state| contained(|| observer.finished(state, request, cancelled)));
        }
    }
}

impl Observation {
    /// Notes the response's status, and gives it the request's id.
    pub(crate) fn stamp(&mut self, response: &mut Response) {
        self.status = response.status();
        if let Some(id) = self.id.take() {
            response.headers_mut().insert(REQUEST_ID, id);
        }
    }
}

/// Returns the incoming `X-Request-Id` if it is short and has only safe characters. Otherwise generates an id, and sets
/// it on the request.
fn identify(request: &mut Request) -> HeaderValue {
    let given = request.headers().get(REQUEST_ID).filter(|id| is_request_id(id.as_bytes()));
    given.cloned().unwrap_or_else(|| {
        let id = HeaderValue::try_from(format!("{:032x}", fastrand::u128(..)));
        let id = id.expect("digits make a header");
        request.headers_mut().insert(REQUEST_ID, id.clone());
        id
    })
}
