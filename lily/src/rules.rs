//! The traits that the compiler names when an annotated item breaks one of Lily's rules.
//!
//! Lily and its macros implement all of them. Their members are not public API.

use std::sync::Arc;

pub use crate::container::{Constructed, Generic, Inject, Injectable, OneConstructorPerType};
pub use crate::parse::validation::HasLength;
pub use crate::routes::{GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue};
pub use crate::web::extract::{Borrowed, PathParameter};
pub use crate::web::template::{PathArgument, PathArguments, Template};

use crate::container::{BackgroundService, Component, Instance, Run, concrete};
use crate::error::Location;
use crate::support::probe::Probe;

/// A controller has one impl with routes, so that the policies on it cover all of its actions.
pub trait OneRoutedImplPerController {}

/// Every type that Lily constructs must be `Send + Sync + 'static`, because it is shared between threads.
pub trait ThreadSafe: Sized {
    #[doc(hidden)]
    fn share(self) -> Instance;
    #[doc(hidden)]
    fn recover(instance: Instance) -> Arc<Self>;
}

impl<T: Send + Sync + 'static> ThreadSafe for T {
    fn share(self) -> Instance {
        Arc::new(self)
    }

    fn recover(instance: Instance) -> Arc<Self> {
        concrete(instance)
    }
}

/// A `#[config]` type is read by serde.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from the configuration",
    label = "`#[config]` reads this with serde",
    note = "add `#[derive(serde::Deserialize)]`; the type must also be `Send` and `Sync`"
)]
pub trait ConfigTable {
    #[doc(hidden)]
    fn component(table: &'static str, location: Location, is_library: bool) -> Component;
}

#[diagnostic::do_not_recommend]
impl<T: serde::de::DeserializeOwned + Send + Sync + 'static> ConfigTable for T {
    fn component(table: &'static str, location: Location, is_library: bool) -> Component {
        Component::config::<T>(table, location, is_library)
    }
}

/// A `#[service(background)]` implements [`BackgroundService`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is a background service with nothing to run",
    label = "`background` needs a `run` method",
    note = "add `impl BackgroundService for {Self}`"
)]
pub trait Runnable {
    #[doc(hidden)]
    const RUN: Option<Run>;
}

#[diagnostic::do_not_recommend]
impl<T: BackgroundService> Runnable for T {
    const RUN: Option<Run> = Probe::<T>::RUN;
}
