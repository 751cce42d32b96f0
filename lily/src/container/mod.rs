//! The dependency injection container: registers services, checks their wiring, and constructs and disposes them.

mod activity;
mod builder;
mod check;
mod component;
mod configuration;
mod disposal;
mod generic;
mod graph;
mod group;
mod hooks;
mod inject;
mod instances;
mod key;
mod locals;
mod mermaid;
mod named;
mod order;
mod replacement;
mod scope;
mod scoped;
mod service;
mod tracker;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use activity::{Activities, Activity};
pub use builder::ContainerBuilder;
pub(crate) use builder::Edit;
pub(crate) use check::Consumer;
pub use component::{
    Built, Component, Constructed, Injectable, Lifetime, OneConstructorPerType, Registration, Role,
};
pub(crate) use component::{Instance, concrete, registered};
use configuration::Configuration;
pub(crate) use configuration::StartPlan;
pub use generic::{Generic, Mention, Mentions, NotGeneric};
pub(crate) use graph::{Binding, Graph, Link, Recipe};
pub use group::Group;
pub(crate) use group::check_group;
pub use hooks::NotImplemented;
pub(crate) use hooks::Run;
pub use inject::Inject;
pub(crate) use inject::{Arguments, Dependency, Want};
pub(crate) use instances::Instances;
pub use key::Key;
pub use locals::{Local, Locals};
pub(crate) use scope::{Resolving, Scope, ScopeContext};
pub use scoped::{Job, Scoped};
pub use service::{BackgroundService, ServiceTrait};
pub use tracker::Tracker;

use crate::error::{BuildError, Error, Location, Mistakes, Result};
use crate::runtime::supervision::{Shutdown, ShutdownError, ShutdownReport, drive_shutdown};

/// The services of an app, or of a program that builds its own container.
///
/// Clones share the services. The caller must close a container from [`Container::builder`], even when an app uses it.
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

/// Closes the container when its last clone is dropped. This is also how a dropped `build` future rolls back.
struct Owner {
    instances: Arc<Instances>,
    configuration: Configuration,
    shutdown: Arc<Shutdown>,
    shutdown_timeout: Duration,
    has_app: AtomicBool,
}

impl Owner {
    /// Requests shutdown, and starts its driver unless an earlier call has or an app owns the container.
    fn close(&self) {
        self.shutdown.requested.cancel();
        if self.shutdown.claim() {
            let (instances, shutdown) = (Arc::clone(&self.instances), Arc::clone(&self.shutdown));
            let timeout = self.shutdown_timeout;
            self.instances.supervisor.workers.spawn_control_thread(async move {
                let timeline = &instances.supervisor.timeline;
                shutdown
                    .publish(drive_shutdown(&*instances, timeline, Instant::now(), timeout).await);
            });
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}

impl Container {
    /// Begins to build a container that the caller owns and must close.
    pub fn builder() -> ContainerBuilder {
        ContainerBuilder::default()
    }

    /// Looks a singleton up, by its type or by an interface. This is for `main` and for tests: other code gets its
    /// dependencies injected.
    ///
    /// # Errors
    /// Fails if no service or several services provide `T`, or if the provider is not a singleton or was not
    /// constructed. As a response, the error is a 500.
    pub fn get<T: ?Sized + 'static>(&self) -> Result<Arc<T>> {
        let (instances, key) = (self.instances(), Key::of::<T>());
        match instances.graph.providers(key) {
            [binding] => Ok(binding.cast(instances.singleton(binding.node)?)),
            [] => Err(Error::internal(format!("no service provides `{key}`"))),
            _ => Err(Error::internal(format!("several services provide `{key}`"))),
        }
    }

    /// Disposes the services, last created first, within `shutdown.timeout`. An app that uses the
    /// container is closed first.
    ///
    /// Closing begins with the call, not with the first poll. Every call shares the first call's deadline and result.
    ///
    /// # Errors
    /// Fails if work did not end in time or cleanup went wrong. The error holds the report.
    ///
    /// # Panics
    /// Panics if the operating system refuses to start the thread that runs the shutdown.
    ///
    /// # Cancel safety
    /// Cancel safe. Closing continues if the future is dropped.
    pub fn close(&self) -> impl Future<Output = Result<ShutdownReport, ShutdownError>> + use<> {
        self.0.close();
        self.0.shutdown.result()
    }

    pub(crate) fn instances(&self) -> &Arc<Instances> {
        &self.0.instances
    }

    pub(crate) fn config_files(&self) -> &[std::path::PathBuf] {
        &self.0.configuration.files
    }

    /// A `#[config]` table as the container has it, or would read it.
    pub(crate) fn config<T: Send + Sync + 'static>(
        &self,
        location: Location,
    ) -> Result<Arc<T>, BuildError> {
        self.get().or_else(|_| configuration::read_config(&self.0.configuration.sources, location))
    }

    pub(crate) fn shutdown(&self) -> &Arc<Shutdown> {
        &self.0.shutdown
    }

    /// Checks the wiring together with the app's `consumers`, and lists what to construct.
    pub(crate) fn plan(
        &self,
        consumers: Option<&[Consumer<'_>]>,
        mistakes: &mut Mistakes,
    ) -> StartPlan {
        self.0.configuration.plan(self.instances(), consumers, mistakes)
    }

    /// Claims the container for an app. It is a mistake if the container is closed or was ever claimed before.
    pub(crate) fn attach(&self, mistakes: &mut Mistakes) {
        if self.0.shutdown.requested.is_cancelled() {
            mistakes.add("the container is closed");
        } else if self.0.has_app.swap(true, Ordering::Relaxed) {
            mistakes.add("an app was already built on this container; each app needs its own");
        }
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("group", &self.instances().graph.group)
            .finish_non_exhaustive()
    }
}
