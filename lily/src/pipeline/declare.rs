//! What `#[controller]` says about its routes.

use std::sync::Arc;
use std::time::Duration;

use super::route::Step;
use super::{Guard, Middleware};
use crate::container::{Component, Injectable, Instance, Key, concrete};
use crate::error::{Location, Result};
use crate::extract::Needs;
use crate::request::Request;
use crate::response::Response;
use crate::sync::BoxFuture;

/// Extracts an action's arguments, calls it, and makes a response of what it returns.
pub(super) type Call = for<'a> fn(&'a Instance, &'a mut Request) -> BoxFuture<'a, Result<Response>>;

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
        Self { name, method, path, location, policies, needs, call }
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
    /// Outermost first.
    pub middleware: Vec<Policy>,
    /// From `#[timeout]`.
    pub timeout: Option<Duration>,
    /// From `#[body_limit]`.
    pub body_limit: Option<u64>,
    /// From `#[on_disconnect]`.
    pub on_disconnect: Option<OnDisconnect>,
}

/// One use of a guard or a middleware.
pub struct Policy {
    pub(super) key: Key,
    pub(super) location: Location,
    pub(super) source: Source,
}

pub(super) enum Source {
    /// Constructed once for the app, however many routes name it.
    Injected { component: fn() -> Component, step: fn(Instance) -> Step },
    /// An expression, evaluated once for the place where it stands.
    Value(Box<dyn FnOnce() -> Step + Send>),
}

/// A guard that Lily constructs. One bound, so that a wrong type gives one message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a guard that Lily can construct",
    label = "this is used as a guard",
    note = "a guard has `#[guard]` on its struct, and an `impl Guard`; a middleware goes in `#[middleware(..)]`",
    note = "to construct it yourself, give a value: `#[guard({Self}::new())]`"
)]
pub trait InjectedGuard {
    /// One use of it.
    #[doc(hidden)]
    fn policy(location: Location) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<G: Guard + Injectable> InjectedGuard for G {
    fn policy(location: Location) -> Policy {
        Policy::injected::<G>(location, |guard| Step::Guard(concrete::<G>(guard)))
    }
}

/// A middleware that Lily constructs. One bound, so that a wrong type gives one message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a middleware that Lily can construct",
    label = "this is used as a middleware",
    note = "a middleware has `#[middleware]` on its struct, and an `impl Middleware`; a guard goes in `#[guard(..)]`",
    note = "to construct it yourself, give a value: `#[middleware({Self}::new())]`"
)]
pub trait InjectedMiddleware {
    /// One use of it.
    #[doc(hidden)]
    fn policy(location: Location) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<M: Middleware + Injectable> InjectedMiddleware for M {
    fn policy(location: Location) -> Policy {
        Policy::injected::<M>(location, |middleware| Step::Middleware(concrete::<M>(middleware)))
    }
}

impl Policy {
    fn injected<T: Injectable>(location: Location, step: fn(Instance) -> Step) -> Self {
        Self {
            key: Key::of::<T>(),
            location,
            source: Source::Injected { component: T::component, step },
        }
    }

    /// A guard that is given as a value.
    pub fn guard_value<G: Guard>(
        location: Location,
        make: impl FnOnce() -> G + Send + 'static,
    ) -> Self {
        let source = Source::Value(Box::new(|| Step::Guard(Arc::new(make()))));
        Self { key: Key::of::<G>(), location, source }
    }

    /// A middleware that is given as a value.
    pub fn middleware_value<M: Middleware>(
        location: Location,
        make: impl FnOnce() -> M + Send + 'static,
    ) -> Self {
        let source = Source::Value(Box::new(|| Step::Middleware(Arc::new(make()))));
        Self { key: Key::of::<M>(), location, source }
    }
}
