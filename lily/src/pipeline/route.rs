use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::cors::CorsPolicy;
use super::declare::{Call, OnDisconnect};
use super::guard::AnyGuard;
use super::middleware::AnyMiddleware;
use crate::container::Instance;
use crate::error::{Error, Location};
use crate::web::request::{Endpoint, Request};
use crate::web::response::{Reshape, Response, render};

/// One guard or middleware in a route's chain.
#[derive(Clone)]
pub(super) enum Step {
    /// Runs before what follows.
    Guard(Arc<dyn AnyGuard>),
    /// Runs around what follows.
    Middleware(Arc<dyn AnyMiddleware>),
    /// Asks about an origin that is not listed, and answers a preflight. It comes first.
    Cors(Arc<CorsPolicy>),
}

/// Everything that runs for one route.
pub(super) struct Route {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) cors: Option<Arc<CorsPolicy>>,
    pub(super) steps: Box<[Step]>,
    pub(super) action: Option<(Instance, Call)>,
    pub(super) timeout: Duration,
    pub(super) on_disconnect: Option<OnDisconnect>,
    pub(super) reshape: Option<Reshape>,
}

impl Route {
    pub(super) fn render(&self, error: Error, request: &Request) -> Response {
        render(error, request, self.reshape.as_ref())
    }

    /// By default a disconnect cancels only the methods that change nothing.
    pub(super) fn cancels_on_disconnect(&self, method: &Method) -> bool {
        match self.on_disconnect {
            Some(choice) => choice == OnDisconnect::Cancel,
            None => matches!(*method, Method::GET | Method::HEAD | Method::OPTIONS),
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
    /// The time that a request has.
    pub timeout: Duration,
}

impl fmt::Display for RouteInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.method, self.path, self.action)
    }
}
