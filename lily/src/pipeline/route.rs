//! A built route with its steps, action and timeout, and `RouteInfo`, its public description.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::conventions::callers_timeout;
use super::guard::AnyGuard;
use super::middleware::AnyMiddleware;
use super::{Conventions, CorsPolicy};
use crate::container::Instance;
use crate::error::{Error, Location, Result};
use crate::support::sync::BoxFuture;
use crate::web::request::{Endpoint, Request};
use crate::web::response::{Reshape, Response, render};

/// Extracts an action's arguments, calls it, and makes a response of what it returns.
pub(crate) type Call = for<'a> fn(&'a Instance, &'a mut Request) -> BoxFuture<'a, Result<Response>>;

/// One link of the chain that leads to a route's action.
#[derive(Clone)]
pub(crate) enum Step {
    /// Checks the request's origin, and answers a preflight. Always the first step.
    Cors(Arc<CorsPolicy>),
    /// Runs before what follows.
    Guard(Arc<dyn AnyGuard>),
    /// Runs around what follows.
    Middleware(Arc<dyn AnyMiddleware>),
    /// Calls the action, and then `complete_scope` on the scope's services. It is the last step, and exists only if a
    /// service of the app implements that method.
    CompleteScope,
}

/// What `#[on_disconnect]` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisconnect {
    /// Fire the request's cancellation signal.
    Cancel,
    /// Let the request run to its end.
    Finish,
}

/// Everything that runs for one route.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) cors: Option<Arc<CorsPolicy>>,
    pub(crate) steps: Box<[Step]>,
    /// The controller and its action. `None` for the requests that match no route.
    pub(crate) action: Option<(Instance, Call)>,
    pub(crate) timeout: Duration,
    pub(crate) on_disconnect: Option<OnDisconnect>,
    /// The route is served even under overload, and is hidden from observers.
    pub(crate) is_health_check: bool,
    pub(crate) accepts_deadline: bool,
    pub(crate) conventions: Option<&'static dyn Conventions>,
    pub(crate) reshape: Option<Reshape>,
}

impl Route {
    pub(super) fn render(&self, error: Error, request: &Request) -> Response {
        render(error, request, self.reshape.as_ref())
    }

    /// The route's timeout, or the caller's if that is accepted and is shorter.
    #[inline]
    pub(super) fn timeout_of(&self, request: &Request) -> Duration {
        if !self.accepts_deadline && self.conventions.is_none() {
            return self.timeout;
        }
        let accepted = self.accepts_deadline.then(|| callers_timeout(request.headers())).flatten();
        let by_protocol = self.conventions.and_then(|conventions| conventions.timeout(request));
        accepted.into_iter().chain(by_protocol).fold(self.timeout, Duration::min)
    }

    /// By default a disconnect cancels only GET, HEAD and OPTIONS requests, which have no side effects.
    #[inline]
    pub(super) fn cancels_on_disconnect(&self, request: &Request) -> bool {
        match self.on_disconnect {
            Some(choice) => choice == OnDisconnect::Cancel,
            None => {
                matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS)
                    || self.conventions.is_some_and(|it| it.cancels_on_disconnect(request))
            }
        }
    }
}

/// One route of an app, as [`App::routes`](crate::App::routes) lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteInfo {
    /// The method, or `*` for what is mounted under a prefix.
    pub method: Method,
    /// The whole path template, such as `/orders/{id}`.
    pub path: &'static str,
    /// The controller and its method, such as `Orders::find`.
    pub action: String,
    /// Where the action is written.
    pub location: Location,
    /// The timeout of each request.
    pub timeout: Duration,
}

impl fmt::Display for RouteInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.method, self.path, self.action)
    }
}
