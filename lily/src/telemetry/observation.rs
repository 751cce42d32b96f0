//! What is recorded of each request: its id, its span, its line in the access log, and its observers' calls.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Span;

use super::observer::AnyState;
use super::{Delivered, Telemetry, contained};
use crate::error::CancelReason;
use crate::web::request::Request;
use crate::web::response::Response;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_ID: usize = 128;

/// One request that is being watched. It keeps what the request lets go of at its response. Neither the
/// query nor any header but the id is among that, since they may hold credentials.
pub(crate) struct Observation {
    pub(crate) span: Span,
    /// Its connection was upgraded, and its signal fires only to stop its helpers. That is no cancellation.
    pub(crate) has_ended_by_itself: bool,
    began: Instant,
    id: Option<HeaderValue>,
    access: Option<(Method, String, IpAddr)>,
    status: StatusCode,
    /// One for each observer of requests, unless that has panicked.
    states: SmallVec<[Option<AnyState>; 1]>,
}

impl Telemetry {
    pub(crate) fn begin(&self, request: &mut Request) -> Box<Observation> {
        let id = self.gives_ids.then(|| identify(request));
        let span = if self.gives_ids || self.is_traced {
            let id = id.as_ref().and_then(|id| id.to_str().ok());
            // At the highest level, so that no filter takes the id off the lines that it lets through.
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

    /// Records the end of a request's cleanup. Its helpers can be cancelled until then.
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

/// The id that a proxy gave the request, if it is a plain one. Otherwise the request gets a new one.
fn identify(request: &mut Request) -> HeaderValue {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=/+|".contains(byte);
    let given = request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| (1..=LONGEST_ID).contains(&id.len()) && id.as_bytes().iter().all(is_plain));
    given.cloned().unwrap_or_else(|| {
        let id = HeaderValue::try_from(format!("{:032x}", fastrand::u128(..)));
        let id = id.expect("digits make a header");
        request.headers_mut().insert(REQUEST_ID, id.clone());
        id
    })
}
