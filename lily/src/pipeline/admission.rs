//! The start of a request: its route, its deadline, and whether it may run at all.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use tokio::time::Instant;

use super::termination::Invocations;
use super::{Exchange, Pipeline, cors};
use crate::error::Error;
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::load::Shortage;
use crate::runtime::time::Stage;
use crate::web::request::{Incoming, Parameters, Request};

/// hyper's own limit on HTTP/1.1, which HTTP/2 is held to as well.
const MOST_HEADERS: usize = 100;

/// The connection that requests come on.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: Option<SocketAddr>,
    /// It is past the limit of descriptors. It serves only health probes, and closes after one request.
    pub(crate) is_surplus: bool,
}

impl Pipeline {
    /// An exchange for the requests of one connection or stream. It is on the heap, because it is large
    /// and goes from hand to hand.
    pub(crate) fn vacant_exchange(&self, peer: Peer) -> Box<Exchange> {
        let cancellation =
            ExecutionCancellation::new(Arc::clone(&self.timeline), Stage::Cancelling);
        let request = Request::vacant(cancellation, &self.routes[0].endpoint, peer.address);
        Box::new(Exchange {
            route: 0,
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
                Ok(route) => (route, None),
                Err(answer) => (self.routes.len() - 1, Some(answer)),
            };
        let route = &self.routes[exchange.route];
        exchange.request.cancellation.restart(Instant::now() + route.timeout);
        exchange.request.admission.begin(&route.endpoint);
    }

    /// A preflight takes the route that it asks about, and that route's CORS step answers it.
    #[cold]
    fn route_asked_about(
        &self,
        asked: &HeaderValue,
        uri: &mut Uri,
        parameters: &mut Parameters,
    ) -> Option<usize> {
        let method = Method::from_bytes(asked.as_bytes()).ok()?;
        let (mut matched, mut found) = (uri.clone(), Parameters::new());
        let route = self.router.find(&method, &HeaderMap::new(), &mut matched, &mut found).ok()?;
        self.routes[route].cors.as_ref()?;
        (*uri, *parameters) = (matched, found);
        Some(route)
    }

    /// Whether its client's leaving would cancel the request.
    pub(crate) fn cancels_on_disconnect(&self, exchange: &Exchange) -> bool {
        self.routes[exchange.route].cancels_on_disconnect(exchange.request.method())
    }

    /// The refusal of a request that must reach no application code.
    #[inline(always)]
    pub(super) fn refusal(&self, exchange: &Exchange) -> Option<Error> {
        let request = &exchange.request;
        if self.timeline.stage() >= Stage::Cancelling {
            Some(Error::overloaded("The server is shutting down."))
        } else if request.admission.is_over_capacity && !request.endpoint().is_health_check {
            Some(self.load.refuse(Shortage::Requests))
        } else if exchange.is_surplus && !request.endpoint().is_health_check {
            Some(self.load.refuse(Shortage::Descriptors))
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
