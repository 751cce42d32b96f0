//! What `#[controller]` says about its routes.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::route::Step;
use super::{Cors, Guard, Middleware};
use crate::container::{Component, Injectable, Instance, Key, concrete};
use crate::error::{Location, Result};
use crate::extract::Needs;
use crate::request::Request;
use crate::response::Response;
use crate::sync::BoxFuture;

/// Extracts an action's arguments, calls it, and makes a response of what it returns.
pub(crate) type Call = for<'a> fn(&'a Instance, &'a mut Request) -> BoxFuture<'a, Result<Response>>;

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
        Self { name, method, path, location, policies, needs, call, is_file: false }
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

/// A guard that Lily constructs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a guard that Lily can construct",
    label = "this is used as a guard",
    note = "a guard has `#[guard]` on its struct, and an `impl Guard`; a middleware goes in `#[middleware(..)]`",
    note = "to construct it yourself, give a value: `#[guard({Self}::new())]`"
)]
pub trait InjectedGuard {
    #[doc(hidden)]
    fn policy(location: Location) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<G: Guard + Injectable> InjectedGuard for G {
    fn policy(location: Location) -> Policy {
        Policy::injected::<G>(location, |guard| Step::Guard(concrete::<G>(guard)))
    }
}

/// A middleware that Lily constructs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a middleware that Lily can construct",
    label = "this is used as a middleware",
    note = "a middleware has `#[middleware]` on its struct, and an `impl Middleware`; a guard goes in `#[guard(..)]`",
    note = "to construct it yourself, give a value: `#[middleware({Self}::new())]`"
)]
pub trait InjectedMiddleware {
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
    fn injected<T: Injectable + 'static>(location: Location, step: fn(Instance) -> Step) -> Self {
        Self {
            key: Key::of::<T>(),
            location,
            source: Source::Injected { component: T::component, step },
        }
    }

    /// A policy that is given as a value. Its type is known before it is made, for the checks.
    pub fn value<T: 'static>(
        location: Location,
        make: impl FnOnce() -> (Step, PhantomData<T>) + Send + 'static,
    ) -> Self {
        Self { key: Key::of::<T>(), location, source: Source::Value(Box::new(|| make().0)) }
    }
}

/// A guard that the application constructs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a guard",
    label = "this is used as a guard",
    note = "add `impl Guard for {Self}` with a `can_activate` method; a middleware goes in `#[middleware(..)]`"
)]
pub trait GuardValue: Sized {
    #[doc(hidden)]
    fn step(self) -> (Step, PhantomData<Self>);
}

#[diagnostic::do_not_recommend]
impl<G: Guard> GuardValue for G {
    fn step(self) -> (Step, PhantomData<G>) {
        (Step::Guard(Arc::new(self)), PhantomData)
    }
}

/// A middleware that the application constructs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a middleware",
    label = "this is used as a middleware",
    note = "add `impl Middleware for {Self}` with a `handle` method; a guard goes in `#[guard(..)]`"
)]
pub trait MiddlewareValue: Sized {
    #[doc(hidden)]
    fn step(self) -> (Step, PhantomData<Self>);
}

#[diagnostic::do_not_recommend]
impl<M: Middleware> MiddlewareValue for M {
    fn step(self) -> (Step, PhantomData<M>) {
        (Step::Middleware(Arc::new(self)), PhantomData)
    }
}
