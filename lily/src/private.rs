//! The items that macro-generated code uses. None of them is public API.

pub use std::boxed::Box;
pub use std::option::Option::{self, None, Some};
pub use std::process::ExitCode;
pub use std::result::Result::{self, Ok};
pub use std::string::String;
pub use std::time::Duration;
pub use std::vec;

pub use http::StatusCode;
pub use inventory::submit;
pub use lily_macros::Validated;
pub use {garde, serde};

pub use crate::app::run_main;
pub use crate::container::{
    Built, Component, Group, Key, Lifetime, Mention, Mentions, NotGeneric, NotImplemented,
    Registration, Role,
};
pub use crate::error::{AsError, Inside, NoError, NotAProblem, Problem, ProblemType};
pub use crate::error::{Extension, Location, Registered};
#[cfg(feature = "openapi")]
pub use crate::openapi::probes::Undescribed;
pub use crate::parse::validation::validate;
pub use crate::parse::validation::{
    CheckedByParser, Gap, InChars, InItems, Length, NotCheckedByParser, NotValidated, Rules, Seen,
    Spy, apply, choose_variant, deserialize_checked, dive, finite, flattened,
};
pub use crate::pipeline::{Cors, OnDisconnect};
pub use crate::routes::{Action, Controller, Policies, Routes};
pub use crate::rules::*;
pub use crate::support::probe::Probe;
pub use crate::web::extract::FromRequest;
pub use crate::web::extract::{NotAWrapper, NotAnExtractor, named_as_sent};
pub use crate::web::response::{IntoResponse, NotAResponse, Response};
pub use crate::web::template::Prefix;

/// Downcasts `instance` to the controller of an action, or to the product of a factory.
pub fn downcast<T: 'static>(instance: &crate::container::Instance) -> &T {
    instance.downcast_ref().expect("generated code is called with its own instance")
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

/// Without the `openapi` feature, discards the description, so that it is never type-checked.
#[cfg(not(feature = "openapi"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __describe {
    ($($unread:tt)*) => {};
}

/// Runs a `#[lily::test]` on a new single-threaded runtime with a paused clock.
#[cfg(feature = "testing")]
pub fn run_test<T>(test: impl Future<Output = T>) -> T {
    test_runtime(true).block_on(test)
}

/// Runs a `#[lily::test(real_time)]` on a new single-threaded runtime with a running clock.
#[cfg(feature = "testing")]
pub fn run_test_in_real_time<T>(test: impl Future<Output = T>) -> T {
    test_runtime(false).block_on(test)
}

#[cfg(feature = "testing")]
fn test_runtime(is_paused: bool) -> tokio::runtime::Runtime {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(is_paused).build();
    runtime.expect("cannot start the test's runtime")
}

pub use __describe as describe;
