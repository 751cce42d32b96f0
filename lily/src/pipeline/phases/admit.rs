//! The admit phase: finds a request's route, starts its deadline, and decides whether it runs, waits or is refused.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use tokio::time::Instant;

use super::Owner;
use crate::error::{CancelReason, Cancelled, Error};
use crate::pipeline::exchange::InFlightSlot;
use crate::pipeline::termination::Invocations;
use crate::pipeline::{Exchange, Pipeline, RouteId, Transport, cors};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::load::{Shortage, Turn};
use crate::runtime::time::Stage;
use crate::web::request::{Incoming, Parameters, Request};

/// hyper's own limit on HTTP/1.1. Lily applies the same limit to HTTP/2.
const MOST_HEADERS: usize = 100;

/// The connection that requests come on.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: Option<SocketAddr>,
    /// The connection is over the file descriptor limit. It serves only health checks, and closes after one request.
    pub(crate) is_surplus: bool,
}

impl Pipeline {
    /// An empty exchange for the requests of one connection or stream. It is boxed because it is large and is moved
    /// often.
    pub(crate) fn vacant_exchange(&self, peer: Peer) -> Box<Exchange> {
        let cancellation =
            ExecutionCancellation::new(Arc::clone(&self.timeline), Stage::Cancelling);
        let request = Request::vacant(cancellation, &self.unmatched.endpoint, peer.address);
        Box::new(Exchange {
            route: None,
            place: InFlightSlot::Vacant,
            next_protocol: None,
            invocations: Invocations::default(),
            answer: None,
            wrong_host: None,
            checked_host: Default::default(),
            is_surplus: peer.is_surplus,
            observation: None,
            request,
        })
    }

    /// Routes a request, counts it as in flight, and starts its deadline.
    #[inline]
    pub(crate) fn admit(
        &self,
        exchange: &mut Exchange,
        head: http::request::Parts,
        body: Incoming,
    ) {
        exchange.request.begin(head, body);
        exchange.wrong_host = exchange.request.normalize_head(&mut exchange.checked_host).err();
        let (method, headers, uri, parameters) = exchange.request.target_mut();
        let asked = cors::asked_method(method, headers)
            .and_then(|asked| self.route_asked_about(asked, uri, parameters));
        (exchange.route, exchange.answer) =
            match asked.map_or_else(|| self.router.find(method, headers, uri, parameters), Ok) {
                Ok(route) => (Some(route), None),
                Err(answer) => (None, Some(answer)),
            };
        let route = self.route(exchange.route);
        let timeout = route.timeout_of(&exchange.request);
        exchange.request.cancellation.restart(Instant::now() + timeout);
        exchange.request.set_endpoint(&route.endpoint);
        exchange.place =
            if self.load.enter() { InFlightSlot::Taken } else { InFlightSlot::OverCapacity };
        route.endpoint.activity.running.enter();
    }

    /// Routes a preflight by the method that it asks about, so that the CORS step of that route answers it. `None` if
    /// there is no such route, or the route has no CORS policy.
    #[cold]
    fn route_asked_about(
        &self,
        asked: &HeaderValue,
        uri: &mut Uri,
        parameters: &mut Parameters,
    ) -> Option<RouteId> {
        let method = Method::from_bytes(asked.as_bytes()).ok()?;
        let (mut matched, mut found) = (uri.clone(), Parameters::new());
        let route = self.router.find(&method, &HeaderMap::new(), &mut matched, &mut found).ok()?;
        self.route(Some(route)).cors.as_ref()?;
        (*uri, *parameters) = (matched, found);
        Some(route)
    }

    /// Whether a client disconnect would cancel the request.
    pub(crate) fn cancels_on_disconnect(&self, exchange: &Exchange) -> bool {
        self.route(exchange.route).cancels_on_disconnect(&exchange.request)
    }
}

impl<T: Transport> Owner<'_, T> {
    /// Whether the app is at a limit, so that the request cannot begin at once.
    #[inline(always)]
    pub(super) fn must_wait(&self, exchange: &Exchange) -> bool {
        (exchange.place == InFlightSlot::OverCapacity || self.pipeline.load.queue.is_closed())
            && !self.route.is_health_check
    }

    /// Waits for an in-flight slot, and then in the overload queue. Returns the error to respond with if the request is
    /// refused.
    pub(super) async fn wait_for_admission(&mut self, exchange: &mut Exchange) -> Option<Error> {
        if exchange.place == InFlightSlot::OverCapacity && self.pipeline.load.finds_place().await {
            exchange.place = InFlightSlot::Taken;
        }
        match self.refusal(exchange) {
            None => self.wait_in_queue(exchange).await,
            refusal => refusal,
        }
    }

    async fn wait_in_queue(&mut self, exchange: &Exchange) -> Option<Error> {
        let load = &self.pipeline.load;
        let mut turn = match load.queue.join(self.transport.lane()) {
            Turn::Now => return None,
            Turn::Later(turn) => turn,
            Turn::Never => return Some(load.refuse(Shortage::Processor)),
        };
        let may_begin = poll_fn(|cx| {
            self.transport.attend(cx);
            let is_unwanted = self.transport.is_reset()
                || self.transport.client_left() && load.queue.is_overloaded();
            if is_unwanted && self.cancels_on_disconnect {
                self.client_left();
            }
            if self.countdown.poll_signal(cx, self.alarm).is_ready() {
                return Poll::Ready(false);
            }
            Pin::new(&mut turn).poll(cx).map(|turn| turn.is_ok())
        });
        match (may_begin.await, self.reason()) {
            (true, _) => self.refusal(exchange),
            (false, Some(CancelReason::Shutdown)) => Some(Cancelled(CancelReason::Shutdown).into()),
            // A deadline that passes in the queue also gives 503: nothing has run, so the client may safely retry.
            (false, _) => Some(load.refuse(Shortage::Processor)),
        }
    }

    /// The error to respond with, if the request must be refused before any guard, middleware or action runs.
    #[inline(always)]
    pub(super) fn refusal(&self, exchange: &Exchange) -> Option<Error> {
        let (request, load) = (&exchange.request, &self.pipeline.load);
        if self.pipeline.timeline.stage() >= Stage::Cancelling {
            Some(Error::overloaded("The server is shutting down."))
        } else if exchange.place == InFlightSlot::OverCapacity && !self.route.is_health_check {
            Some(load.refuse(Shortage::Requests))
        } else if exchange.is_surplus && !self.route.is_health_check {
            Some(load.refuse(Shortage::Descriptors))
        } else if let Some(why) = exchange.wrong_host {
            Some(wrong_host(why))
        } else if request.headers().len() > MOST_HEADERS {
            Some(too_many_headers())
        } else {
            None
        }
    }
}

#[cold]
fn wrong_host(why: &str) -> Error {
    Error::bad_request("The request does not name one host.").with_field("Host", why)
}

#[cold]
fn too_many_headers() -> Error {
    let message = format!("The request has more than {MOST_HEADERS} headers.");
    Error::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, message)
}
