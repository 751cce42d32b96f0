//! What `#[controller]` says about its routes.

use std::time::Duration;

use super::{Cors, Policy};
use crate::container::{Component, Instance, Key};
use crate::error::{Location, Result};
use crate::support::sync::BoxFuture;
use crate::web::extract::Needs;
use crate::web::request::Request;
use crate::web::response::Response;

/// Extracts an action's arguments, calls it, and makes a response of what it returns.
pub(crate) type Call = for<'a> fn(&'a Instance, &'a mut Request) -> BoxFuture<'a, Result<Response>>;

/// Adds to a route's part of the OpenAPI document.
#[cfg(feature = "openapi")]
pub(super) type Describe = Option<fn(&mut crate::openapi::Operation<'_>)>;
#[cfg(not(feature = "openapi"))]
pub(super) type Describe = Option<std::convert::Infallible>;

/// One routed impl, as linked into the program.
pub struct Routes(pub fn() -> Controller);

inventory::collect!(Routes);

/// A controller with its actions.
pub struct Controller {
    /// The controller's constructor.
    pub component: Component,
    /// The group that the impl names.
    pub group: Option<&'static str>,
    /// Those on the impl.
    pub policies: Policies,
    /// In the order of the source.
    pub actions: Vec<Action>,
}

/// One method with a route attribute.
pub struct Action {
    pub(super) name: &'static str,
    pub(super) method: &'static str,
    pub(super) path: &'static str,
    pub(super) location: Location,
    pub(super) policies: Policies,
    pub(super) needs: Needs,
    pub(super) call: Call,
    pub(super) is_file: bool,
    pub(super) describe: Describe,
}

impl Action {
    /// An action whose path the macro has checked, with the prefix in it.
    pub fn new(
        name: &'static str,
        method: &'static str,
        path: &'static str,
        location: Location,
        policies: Policies,
        call: Call,
    ) -> Self {
        let needs = Needs { dependencies: Vec::new(), location };
        Self { name, method, path, location, policies, needs, call, is_file: false, describe: None }
    }

    /// Declares its part of the OpenAPI document.
    #[cfg(feature = "openapi")]
    pub fn describes(&mut self, describe: fn(&mut crate::openapi::Operation<'_>)) {
        self.describe = Some(describe);
    }

    /// Declares whether its return type is a file.
    pub fn returns_file(&mut self, is_file: bool) {
        self.is_file = is_file;
    }

    /// Declares an argument.
    pub fn extracts(&mut self, location: Location, declare: fn(&mut Needs)) {
        self.needs.location = location;
        declare(&mut self.needs);
    }
}

/// What `#[on_disconnect]` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisconnect {
    /// Signal the request.
    Cancel,
    /// Let it run on.
    Finish,
}

/// The policies on one impl or action.
#[derive(Default)]
pub struct Policies {
    /// Outermost first.
    pub guards: Vec<Policy>,
    /// From `#[skip_guard]`.
    pub skipped_guards: Vec<(Key, Location)>,
    /// Outermost first.
    pub middleware: Vec<Policy>,
    /// From `#[cors]`.
    pub cors: Option<Cors>,
    /// From `#[timeout]`.
    pub timeout: Option<Duration>,
    /// From `#[body_limit]`.
    pub body_limit: Option<u64>,
    /// From `#[on_disconnect]`.
    pub on_disconnect: Option<OnDisconnect>,
}
