//! Carries a request's id and trace to its outgoing calls, with its signal.

use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};
use lily::integration::{Interest, Observer, Plugin, register};
use lily::{ExecutionCancellation, Request};
use smallvec::SmallVec;
use tracing::Span;

use crate::support::syntax::is_request_id;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// What the W3C asks every service to pass on.
const LONGEST_STATE: usize = 512;

register!(Plugin(|builder| Ok(builder.observer(|_| Ok(Noting)))));

/// Whether the process has made an upstream. If not, an app's requests pay nothing. It is not a service, since one that a
/// test supplies asks for none.
pub(super) static IS_WANTED: AtomicBool = AtomicBool::new(false);

struct Lineage(SmallVec<[(HeaderName, HeaderValue); 2]>);

struct Noting;

impl Observer for Noting {
    type State = ();

    fn interest(&self) -> Interest {
        if IS_WANTED.load(Ordering::Relaxed) { Interest::Requests } else { Interest::None }
    }

    fn begin(&self, request: &Request, _: &Span) {
        let mut kept = SmallVec::new();
        let mut keep = |name, value: &HeaderValue| {
            // A copy, since the original would keep the connection's read buffer from being reused.
            kept.extend(HeaderValue::from_bytes(value.as_bytes()).ok().map(|value| (name, value)));
        };
        let headers = request.headers();
        headers
            .get(REQUEST_ID)
            .filter(|id| is_request_id(id.as_bytes()))
            .into_iter()
            .for_each(|id| keep(REQUEST_ID, id));
        if let Some(parent) =
            headers.get(TRACEPARENT).filter(|parent| is_traceparent(parent.as_bytes()))
        {
            keep(TRACEPARENT, parent);
            let states = headers.get_all(TRACESTATE);
            if states.iter().map(|state| state.len() + 1).sum::<usize>() <= LONGEST_STATE + 1 {
                states.iter().for_each(|state| keep(TRACESTATE, state));
            }
        }
        if !kept.is_empty() {
            request.cancellation().attach(Lineage(kept));
        }
    }
}

fn is_traceparent(text: &[u8]) -> bool {
    let is_in_place = |(at, byte): (usize, &u8)| match at {
        2 | 35 | 52 => *byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    };
    text.len() == 55 && text.iter().enumerate().all(is_in_place)
}

/// Adds what the request came with, except for what `headers` has already. A trace's state belongs to its parent.
pub(super) fn pass_on(cancellation: &ExecutionCancellation, headers: &mut HeaderMap) {
    let Some(Lineage(kept)) = cancellation.attached() else { return };
    let (has_id, has_trace) = (headers.contains_key(REQUEST_ID), headers.contains_key(TRACEPARENT));
    for (name, value) in kept {
        if !(if *name == REQUEST_ID { has_id } else { has_trace }) {
            headers.append(name, value.clone());
        }
    }
}
