//! What the macros' output calls. None of it is public API.

pub use std::boxed::Box;
pub use std::option::Option::{None, Some};
pub use std::process::ExitCode;
pub use std::result::Result::Ok;
pub use std::sync::Arc;
pub use std::time::Duration;
pub use std::vec;

pub use inventory::submit;

pub use crate::app::run_main;
pub use crate::container::{
    Arguments, Built, Component, Constructed, Dependency, Group, Inject, Injectable, Instance, Key,
    Lifetime, NotImplemented, OneConstructorPerType, Probe, Registration, Role, concrete,
};
pub use crate::extract::{Borrowed, NotAnExtractor, PathParameter};
pub use crate::pipeline::{Action, Controller, OnDisconnect, Policies, Policy, Routes};
pub use crate::sync::BoxFuture;
#[cfg(feature = "testing")]
pub use crate::testing::run_test;
pub use crate::{FromRequest, InjectedGuard, InjectedMiddleware, IntoResponse, Location};

/// Implemented by each routed impl, so that the compiler refuses a second one for the same type.
pub trait OneRoutedImplPerController {}

/// The controller behind an action.
pub fn controller<T: 'static>(instance: &Instance) -> &T {
    instance.downcast_ref().expect("an action is called with its own controller")
}

/// Compiles only for a guard.
pub const fn is_guard<T: crate::Guard>() {}

/// Compiles only for a middleware.
pub const fn is_middleware<T: crate::Middleware>() {}
