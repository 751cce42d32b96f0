//! Services: what is registered, whether it fits together, and how it is made and disposed.

mod activity;
mod builder;
mod check;
mod component;
mod disposal;
mod graph;
mod group;
mod hooks;
mod inject;
mod key;
mod locals;
mod order;
mod replacement;
mod scope;
mod scoped;
mod service;
mod store;

use std::fmt;
use std::sync::Arc;

pub(crate) use activity::Activity;
pub use builder::ContainerBuilder;
pub(crate) use check::Consumer;
pub use component::{
    Built, Component, Constructed, Injectable, Lifetime, OneConstructorPerType, Registration, Role,
};
pub(crate) use component::{Instance, concrete, registered};
pub(crate) use graph::{Binding, Graph, Link, Recipe};
pub use group::Group;
pub(crate) use group::check_group;
pub use hooks::NotImplemented;
pub(crate) use hooks::Run;
pub use inject::Inject;
pub(crate) use inject::{Arguments, Dependency, Want};
pub use key::Key;
pub use locals::{Local, Locals};
pub(crate) use scope::{Resolving, Scope, ScopeContext};
pub use scoped::{Job, Scoped};
pub use service::{BackgroundService, ServiceTrait};
pub(crate) use store::Store;

use crate::error::{Error, Result};
use crate::runtime::supervision::{ShutdownError, ShutdownReport};

/// The services of an app, or of a program that builds its own container.
///
/// Clones share the services. A container from [`Container::builder`] is the caller's to close,
/// also when an app uses it.
///
/// ```standalone_crate
/// use lily::prelude::*;
///
/// #[service]
/// struct Clock;
///
/// # #[lily::main] async fn main() -> Result<()> {
/// let container = Container::builder().build().await?;
/// let clock: Arc<Clock> = container.get()?;
/// container.close().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Container(Arc<Owner>);

/// Closes the store when the last handle goes, which is how a dropped `build` rolls back.
struct Owner(Arc<Store>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.begin_close();
    }
}

impl Container {
    /// Starts a container of the caller's own.
    pub fn builder() -> ContainerBuilder {
        ContainerBuilder::default()
    }

    /// Looks a singleton up, by its type or by an interface. This is for `main` and for tests:
    /// everything else declares what it needs.
    pub fn get<T: ?Sized + 'static>(&self) -> Result<Arc<T>> {
        let (store, key) = (self.store(), Key::of::<T>());
        match store.graph.providers(key) {
            [binding] => Ok(binding.cast(store.singleton(binding.node)?)),
            [] => Err(Error::internal(format!("no service provides `{key}`"))),
            _ => Err(Error::internal(format!("several services provide `{key}`"))),
        }
    }

    /// Disposes the services, last created first, within `shutdown.timeout`. An app that uses the
    /// container is closed first.
    ///
    /// Closing begins with the call. Every call shares the first one's deadline and result, and
    /// dropping the future stops nothing.
    pub fn close(&self) -> impl Future<Output = Result<ShutdownReport, ShutdownError>> + use<> {
        self.store().begin_close();
        ShutdownReport::published(self.store().report.subscribe())
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.0.0
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("group", &self.store().graph.group)
            .finish_non_exhaustive()
    }
}
