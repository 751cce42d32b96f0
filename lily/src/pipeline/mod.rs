//! The way of one request: its route, its policies, and the owner that sees it to its end.

mod admission;
mod assemble;
mod cleanup;
mod cors;
mod declare;
mod exchange;
mod guard;
mod middleware;
mod outgoing;
mod owner;
mod path;
mod route;
mod router;
mod termination;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

pub(crate) use assemble::{AppPolicies, Blueprint};
pub use cors::Cors;
pub use declare::{
    Action, Controller, GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue,
    OnDisconnect, Policies, Policy, Routes,
};
pub use exchange::Exchange;
pub use guard::Guard;
pub use middleware::{Middleware, Next};
pub(crate) use outgoing::Outgoing;
pub(crate) use owner::{Delivery, Transport};
pub use route::{RouteInfo, Step};
pub use termination::{TerminationContext, TerminationReason, TerminationState};

use crate::container::Activity;
use crate::request::{Load, Parameters};
use crate::time::Timeline;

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
    cors: Option<cors::CorsPolicy>,
    cooperation: Duration,
}

impl Pipeline {
    pub(crate) fn activities(&self) -> impl Iterator<Item = &Arc<Activity>> {
        self.routes.iter().map(|route| &route.endpoint.activity)
    }

    /// The route that a request with this method and target would take.
    pub(crate) fn find(&self, method: &http::Method, uri: &http::Uri) -> Option<&RouteInfo> {
        self.router
            .find(method, &mut uri.clone(), &mut Parameters::new())
            .ok()
            .map(|index| &self.infos[index])
    }
}
