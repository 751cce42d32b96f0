//! Request time: the router, the guards and middleware of each route, and the phases that a request goes through.

mod completion;
mod conventions;
mod cors;
mod exchange;
mod guard;
mod handler;
mod middleware;
mod outgoing;
mod path;
mod phases;
mod protocol;
mod require;
mod route;
mod router;
mod suffix;
mod termination;
mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) use completion::completing_scope;
pub use conventions::{Conventions, TIMEOUT_HEADER};
pub(crate) use cors::CorsPolicy;
pub use cors::{AllowOrigin, Cors};
pub use exchange::Exchange;
pub(crate) use guard::AnyGuard;
pub use guard::Guard;
pub(crate) use handler::erase_handler;
pub use handler::{Handler, MountKind};
pub use middleware::{Middleware, Next};
pub(crate) use outgoing::Outgoing;
pub(crate) use phases::Peer;
pub(crate) use protocol::RawConnection;
pub use protocol::{Disconnect, Protocol, Upgraded, switch_to};
pub use require::{RequireRole, RequireUser};
pub(crate) use route::{Call, Route, Step};
pub use route::{OnDisconnect, RouteInfo};
use router::RouteId;
pub(crate) use router::Router;
pub(crate) use termination::MOST_STEPS;
pub use termination::{TerminationContext, TerminationReason, TerminationState};
pub(crate) use transport::{Delivery, Transport};

use crate::runtime::load::Load;
use crate::runtime::time::Timeline;
use crate::telemetry::Telemetry;
use crate::web::request::Parameters;

/// An app's routes, ready to serve.
pub(crate) struct Pipeline {
    pub(crate) router: Router,
    /// Indexed by `RouteId`, so in the order in which the routes were added to the router.
    pub(crate) routes: Vec<Route>,
    /// What runs for a request that matches no route: the app's CORS policy and middleware.
    pub(crate) unmatched: Route,
    pub(crate) load: Arc<Load>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) cooperation: std::time::Duration,
    /// `None` if nothing observes the requests.
    pub(crate) telemetry: Option<Arc<Telemetry>>,
    /// For the shutdown report: how many requests ended during shutdown without being cancelled by it, and how many
    /// shutdown cancelled.
    pub(crate) finished: AtomicUsize,
    pub(crate) cancelled: AtomicUsize,
}

impl Pipeline {
    #[inline]
    fn route(&self, id: Option<RouteId>) -> &Route {
        id.map_or(&self.unmatched, |id| &self.routes[id.index()])
    }

    /// The route that a request with this method and target would take.
    pub(crate) fn find(&self, method: &http::Method, uri: &http::Uri) -> Option<&RouteInfo> {
        let (headers, parameters) = (http::HeaderMap::new(), &mut Parameters::new());
        let id = self.router.find(method, &headers, &mut uri.clone(), parameters).ok()?;
        Some(&self.router.routes()[id.index()])
    }
}
