//! The way of one request: its route, its policies, and the owner that sees it to its end.

mod admission;
mod blueprint;
mod cleanup;
mod cors;
mod declare;
#[cfg(feature = "openapi")]
mod describe;
mod exchange;
mod guard;
mod middleware;
mod outgoing;
mod owner;
mod path;
mod plan;
mod planner;
mod policy;
mod require_role;
mod route;
mod router;
mod termination;
mod transport;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

pub(crate) use admission::Peer;
pub(crate) use blueprint::Blueprint;
pub use cors::{AllowOrigin, Cors};
pub use declare::{Action, Controller, OnDisconnect, Policies, Routes};
pub use exchange::Exchange;
pub use guard::Guard;
pub use middleware::{Middleware, Next};
pub(crate) use outgoing::Outgoing;
#[cfg(feature = "files")]
pub(crate) use outgoing::RequiredHeader;
pub(crate) use plan::{AppPolicies, Mount, MountKind};
use policy::Policy;
pub use policy::{GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue};
pub use require_role::RequireRole;
pub use route::RouteInfo;
#[cfg(feature = "tower")]
pub(crate) use router::with_path;
pub use termination::{TerminationContext, TerminationReason, TerminationState};
pub(crate) use transport::{Delivery, Transport};

use crate::container::Activity;
use crate::runtime::load::Load;
use crate::runtime::time::Timeline;
use crate::telemetry::Observer;
use crate::web::request::Parameters;

/// An app's routes, ready to serve.
pub(crate) struct Pipeline {
    pub(crate) infos: Vec<RouteInfo>,
    pub(crate) load: Arc<Load>,
    pub(crate) timeline: Arc<Timeline>,
    /// How the requests that ended during shutdown did so.
    pub(crate) finished: AtomicUsize,
    pub(crate) cancelled: AtomicUsize,
    router: router::Router,
    /// In the order of `infos`, and then the one for requests that match none.
    routes: Vec<route::Route>,
    cooperation: Duration,
    pub(crate) observer: Option<Observer>,
}

impl Pipeline {
    pub(crate) fn activities(&self) -> impl Iterator<Item = &Arc<Activity>> {
        self.routes.iter().map(|route| &route.endpoint.activity)
    }

    /// The route that a request with this method and target would take.
    pub(crate) fn find(&self, method: &http::Method, uri: &http::Uri) -> Option<&RouteInfo> {
        self.router
            .find(method, &http::HeaderMap::new(), &mut uri.clone(), &mut Parameters::new())
            .ok()
            .map(|index| &self.infos[index])
    }
}
