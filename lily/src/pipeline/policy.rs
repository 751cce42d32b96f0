//! A guard or a middleware, where it is used and before it is constructed.

use std::marker::PhantomData;
use std::sync::Arc;

use super::declare::Describe;
use super::route::Step;
use super::{Guard, Middleware};
use crate::container::{Component, Injectable, Instance, Key, concrete};
use crate::error::Location;
use crate::extract::Needs;

/// One use of a guard or a middleware.
pub struct Policy {
    pub(super) key: Key,
    pub(super) location: Location,
    pub(super) source: Source,
    pub(super) traits: Traits,
}

/// What a policy's type says before there is a value of it.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    pub(super) declare: Option<fn(&mut Needs)>,
    #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
    pub(super) describe: Describe,
}

impl Traits {
    fn of_guard<G: Guard>() -> Self {
        #[cfg(feature = "openapi")]
        let describe: Describe = Some(G::describe);
        #[cfg(not(feature = "openapi"))]
        let describe = None;
        Self { declare: Some(G::declare), describe }
    }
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
        Policy {
            traits: Traits::of_guard::<G>(),
            ..Policy::injected::<G>(location, |guard| Step::Guard(concrete::<G>(guard)))
        }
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
            traits: Traits::default(),
        }
    }

    /// A policy that is given as a value. Its type is known before it is made, for the checks.
    pub fn value<K: Kind>(
        location: Location,
        make: impl FnOnce() -> (Step, PhantomData<K>) + Send + 'static,
    ) -> Self {
        let (key, traits) = K::identity();
        Self { key, location, source: Source::Value(Box::new(|| make().0)), traits }
    }
}

/// A policy's type together with its role.
pub trait Kind {
    /// What is known without a value.
    fn identity() -> (Key, Traits);
}

/// `G` as a guard.
pub struct AsGuard<G>(G);

/// `M` as a middleware.
pub struct AsMiddleware<M>(M);

impl<G: Guard> Kind for AsGuard<G> {
    fn identity() -> (Key, Traits) {
        (Key::of::<G>(), Traits::of_guard::<G>())
    }
}

impl<M: Middleware> Kind for AsMiddleware<M> {
    fn identity() -> (Key, Traits) {
        (Key::of::<M>(), Traits::default())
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
    type Kind: Kind;
    #[doc(hidden)]
    fn step(self) -> (Step, PhantomData<Self::Kind>);
}

#[diagnostic::do_not_recommend]
impl<G: Guard> GuardValue for G {
    type Kind = AsGuard<G>;

    fn step(self) -> (Step, PhantomData<Self::Kind>) {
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
    type Kind: Kind;
    #[doc(hidden)]
    fn step(self) -> (Step, PhantomData<Self::Kind>);
}

#[diagnostic::do_not_recommend]
impl<M: Middleware> MiddlewareValue for M {
    type Kind = AsMiddleware<M>;

    fn step(self) -> (Step, PhantomData<Self::Kind>) {
        (Step::Middleware(Arc::new(self)), PhantomData)
    }
}
