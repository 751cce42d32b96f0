//! Describes one use of a guard or a middleware, in an attribute or on the builder, before it is constructed.

use std::sync::Arc;

use super::declaration::Describe;
use crate::container::{Component, Injectable, Instance, Key, concrete};
use crate::error::Location;
use crate::pipeline::{Guard, Middleware, Step};
use crate::web::extract::Needs;

/// One use of a guard or a middleware.
pub struct Policy {
    pub(super) key: Key,
    pub(super) location: Location,
    pub(super) source: Source,
    /// `None` for a middleware.
    pub(super) guard: Option<GuardType>,
}

/// The functions of `Guard` that take no `self`, and so can be called before the guard is constructed.
#[derive(Clone, Copy)]
pub(super) struct GuardType {
    pub(super) declare: fn(&mut Needs),
    #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
    pub(super) describe: Describe,
}

impl GuardType {
    fn of<G: Guard>() -> Option<Self> {
        Some(Self { declare: G::declare, describe: G::describe })
    }
}

pub(super) enum Source {
    /// Constructed once for the app, however many routes name it.
    Injected { component: fn() -> Component, step: fn(Instance) -> Step },
    /// An expression, evaluated once for each attribute or builder call that has it.
    Value(Box<dyn FnOnce() -> Step + Send>),
}

/// A guard that Lily constructs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a guard that Lily can construct",
    label = "this is used as a guard",
    note = "a guard has `#[guard]` on its struct, and an `impl Guard`; a middleware goes in `#[middleware(..)]`",
    note = "to construct it yourself, give a value, such as `#[guard(RequireRole::new(..))]`",
    note = "the claims of a `Jwt<C>` need `#[derive(Deserialize)]` and an `impl Principal`"
)]
pub trait InjectedGuard {
    #[doc(hidden)]
    fn policy(location: Location) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<G: Guard + Injectable> InjectedGuard for G {
    fn policy(location: Location) -> Policy {
        Policy {
            guard: GuardType::of::<G>(),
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
    /// `None` for one that is given as a value.
    pub(crate) fn component(&self) -> Option<fn() -> Component> {
        match self.source {
            Source::Injected { component, .. } => Some(component),
            Source::Value(_) => None,
        }
    }

    fn injected<T: Injectable + 'static>(location: Location, step: fn(Instance) -> Step) -> Self {
        Self {
            key: Key::of::<T>(),
            location,
            source: Source::Injected { component: T::component, step },
            guard: None,
        }
    }

    /// A guard or middleware given as a value. `T` is recorded now, because the checks run before `make` does.
    fn value<T: 'static>(location: Location, make: impl FnOnce() -> Step + Send + 'static) -> Self {
        Self { key: Key::of::<T>(), location, source: Source::Value(Box::new(make)), guard: None }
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
    const IS_IMPLEMENTED: () = ();
    #[doc(hidden)]
    fn policy(location: Location, make: impl FnOnce() -> Self + Send + 'static) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<G: Guard> GuardValue for G {
    fn policy(location: Location, make: impl FnOnce() -> G + Send + 'static) -> Policy {
        let policy = Policy::value::<G>(location, || Step::Guard(Arc::new(make())));
        Policy { guard: GuardType::of::<G>(), ..policy }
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
    const IS_IMPLEMENTED: () = ();
    #[doc(hidden)]
    fn policy(location: Location, make: impl FnOnce() -> Self + Send + 'static) -> Policy;
}

#[diagnostic::do_not_recommend]
impl<M: Middleware> MiddlewareValue for M {
    fn policy(location: Location, make: impl FnOnce() -> M + Send + 'static) -> Policy {
        Policy::value::<M>(location, || Step::Middleware(Arc::new(make())))
    }
}
