//! What is recorded of each request: its id, its span, its line in the access log, and its metrics.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Method};
use tokio::time::Instant;
use tracing::Span;

#[cfg(feature = "otlp")]
use super::otlp::{Meters, Trace};
use crate::error::CancelReason;
use crate::web::request::Request;
use crate::web::response::Response;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_ID: usize = 128;

pub(crate) struct Observer {
    pub(super) logs_access: bool,
    pub(super) gives_ids: bool,
    #[cfg(feature = "otlp")]
    pub(super) meters: Option<Meters>,
}

/// One request that is being watched. It keeps what the request lets go of at its response. Neither the
/// query nor any header but the id is among that, since they may hold credentials.
pub(crate) struct Observation {
    pub(crate) span: Span,
    began: Instant,
    id: Option<HeaderValue>,
    access: Option<(Method, String, IpAddr)>,
    status: u16,
    #[cfg(feature = "otlp")]
    trace: Option<Trace>,
}

impl Observer {
    pub(super) fn has_span(&self) -> bool {
        #[cfg(feature = "otlp")]
        if self.meters.is_some() {
            return true;
        }
        self.gives_ids
    }

    pub(crate) fn begin(&self, request: &mut Request) -> Box<Observation> {
        let id = self.gives_ids.then(|| identify(request));
        let span = if self.has_span() {
            let id = id.as_ref().and_then(|id| id.to_str().ok());
            let kind = cfg!(feature = "otlp").then_some("server");
            #[cfg(feature = "otlp")]
            let kind = kind.filter(|_| self.meters.is_some());
            // At the highest level, so that no filter takes the id off the lines that it lets through.
            tracing::error_span!(parent: None, "request", id, otel.kind = kind)
        } else {
            Span::none()
        };
        let access =
            || (request.method().clone(), request.uri().path().to_owned(), request.client_ip());
        Box::new(Observation {
            #[cfg(feature = "otlp")]
            trace: self.meters.as_ref().map(|meters| meters.begin(&span, request)),
            span,
            began: Instant::now(),
            id,
            access: self.logs_access.then(access),
            status: 0,
        })
    }

    /// Records a response that was sent whole, or cut.
    pub(crate) fn responded(&self, observation: &mut Observation, request: &Request, is_cut: bool) {
        let (elapsed, status) = (observation.began.elapsed(), observation.status);
        if let Some((method, path, client)) = &observation.access {
            tracing::info!(
                target: "lily::access",
                method = method.as_str(),
                path,
                route = request.route(),
                status,
                duration_us = u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX),
                %client,
                cut = is_cut.then_some(true),
                cancelled = request.cancellation.raised().map(name),
                "request"
            );
        }
        #[cfg(feature = "otlp")]
        if let Some((meters, trace)) = self.meters.as_ref().zip(observation.trace.take()) {
            meters.responded(trace, request, status, elapsed, is_cut);
        }
    }

    /// Records the end of a request's cleanup. Its helpers can be cancelled until then.
    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    pub(crate) fn finished(&self, request: &Request) {
        #[cfg(feature = "otlp")]
        if let Some((meters, reason)) = self.meters.as_ref().zip(request.cancellation.raised()) {
            meters.cancelled(request.route(), name(reason));
        }
    }
}

impl Observation {
    /// Notes the response's status, and gives it the request's id.
    pub(crate) fn stamp(&mut self, response: &mut Response) {
        self.status = response.status().as_u16();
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

pub(super) fn name(reason: CancelReason) -> &'static str {
    match reason {
        CancelReason::DeadlineExceeded => "deadline",
        CancelReason::Shutdown => "shutdown",
        CancelReason::ClientDisconnected => "disconnect",
        CancelReason::RequestFailed | CancelReason::Token => "failure",
    }
}
