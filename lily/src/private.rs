//! What the macros' output calls. None of it is public API.

pub use std::boxed::Box;
pub use std::option::Option::{self, None, Some};
pub use std::process::ExitCode;
pub use std::result::Result::Ok;
pub use std::time::Duration;
pub use std::vec;

pub use http::StatusCode;
pub use inventory::submit;

pub use crate::__describe as describe;
pub use crate::app::run_main;
pub use crate::container::{
    Arguments, Built, Component, Dependency, Group, Instance, Key, Lifetime, NotImplemented, Probe,
    Registration, Role,
};
pub use crate::error::{NotAProblem, Problem, ProblemType};
pub use crate::extract::{NotAnExtractor, NotValidated};
#[cfg(feature = "openapi")]
pub use crate::openapi::Undescribed;
pub use crate::pipeline::{Action, Controller, OnDisconnect, Policies, Routes};
pub use crate::response::NotAResponse;
pub use crate::rules::*;
pub use crate::sync::BoxFuture;
#[cfg(feature = "testing")]
pub use crate::testing::run_test;
pub use crate::{Cors, validate};
pub use crate::{FromRequest, IntoResponse, Location, Response};

/// The controller behind an action.
pub fn controller<T: 'static>(instance: &Instance) -> &T {
    instance.downcast_ref().expect("an action is called with its own controller")
}

/// Gives an action its part of the OpenAPI document.
#[cfg(feature = "openapi")]
#[doc(hidden)]
#[macro_export]
macro_rules! __describe {
    ($action:ident, $describe:expr) => {{
        #[allow(unused_imports)]
        use $crate::__private::Undescribed as _;
        $action.describes($describe);
    }};
}

/// Without the feature, the compiler never reads the description.
#[cfg(not(feature = "openapi"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __describe {
    ($($unread:tt)*) => {};
}
