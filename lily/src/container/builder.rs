//! `ContainerBuilder`: gathers the registered services and the caller's replacements into a container.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::graph::Graph;
use super::replacement::Replacement;
use super::{
    Component, Configuration, Container, Dependency, Instances, Link, Owner, Role, StartPlan, Want,
    check_group, registered,
};
use crate::error::{BuildError, Mistakes};
use crate::parse::text::is_same_key;
use crate::settings::{self, OWN_TABLES, Settings, Sources};

/// Builds a [`Container`] that the caller owns. Its methods match those of
/// [`AppBuilder`](crate::AppBuilder).
#[derive(Default)]
#[must_use]
pub struct ContainerBuilder {
    pub(crate) group: Option<String>,
    pub(crate) config_file: Option<PathBuf>,
    /// Builds only the services that an app's routes reach.
    pub(crate) is_on_demand: bool,
    replacements: Vec<Replacement>,
}

impl ContainerBuilder {
    /// Builds this group's services, and the ungrouped ones that they reach.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Reads this file, which must exist, in place of `lily.toml`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Supplies a ready-made singleton. The caller keeps ownership, so Lily neither initializes nor disposes it.
    #[track_caller]
    pub fn instance<T: ?Sized + Send + Sync + 'static>(mut self, instance: Arc<T>) -> Self {
        self.replacements.push(Replacement::new(true, move || Arc::clone(&instance)));
        self
    }

    /// Calls `make` wherever the service `T` would be constructed, whatever its lifetime. Lily neither initializes nor
    /// disposes the values that `make` returns.
    #[track_caller]
    pub fn replace<T: ?Sized + Send + Sync + 'static>(
        mut self,
        make: impl Fn() -> Arc<T> + Send + Sync + 'static,
    ) -> Self {
        self.replacements.push(Replacement::new(false, make));
        self
    }

    /// Checks the services, then constructs and initializes the singletons.
    ///
    /// If a singleton fails to start, the services constructed so far are disposed in reverse order.
    ///
    /// # Errors
    /// Fails if the configuration cannot be read, if the checks find mistakes (one error lists them all), or if a
    /// constructor or an `initialize` fails or panics.
    ///
    /// # Panics
    /// Panics outside a tokio runtime.
    ///
    /// # Cancel safety
    /// If the future is dropped, the services constructed so far are disposed in the background.
    pub async fn build(self) -> Result<Container, BuildError> {
        let mut mistakes = Mistakes::default();
        let sources = Sources::read(self.config_file.as_deref())?;
        let settings = settings::load(|_| {}, &sources, |_| {}, &mut mistakes);
        check_group(self.group.as_deref(), &mut mistakes);
        let container = self.assemble(sources, &settings, &mut mistakes);
        let plan = container.plan(None, &mut mistakes);
        mistakes.check()?;
        match container.instances().start(&plan).await {
            Ok(()) => Ok(container),
            Err(error) => Err(container.roll_back(error).await),
        }
    }

    pub(crate) fn has_replacements(&self) -> bool {
        !self.replacements.is_empty()
    }

    /// Links the group's services into a container in which nothing is constructed yet.
    pub(crate) fn assemble(
        self,
        mut sources: Sources,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Container {
        let components = registered();
        let tables: Vec<_> = components.iter().filter_map(|c| Some(c.table?.name)).collect();
        for name in sources.keys("").unwrap_or_default() {
            let is_read =
                |table: &&str| table.split('.').next().is_some_and(|own| is_same_key(own, &name));
            if !OWN_TABLES.iter().chain(&tables).any(is_read) {
                tracing::warn!("nothing reads {}", sources.describe(&name));
            }
        }
        settings::warn_of_near_misses();
        sources.claimed = tables;
        let group = self.group.as_deref();
        let (mut services, others): (Vec<_>, Vec<_>) = components
            .into_iter()
            .filter(|component| matches!(component.role, Role::Service(_)))
            .partition(|service| service.group.is_none() || service.group == group);
        services.push(Component::settings(settings));
        for replacement in &self.replacements {
            replacement.apply(&mut services, mistakes);
        }
        let supplied = self.replacements.iter().filter(|replacement| replacement.is_instance);
        let supplied = supplied.map(|instance| (instance.offer.key, instance.location)).collect();
        let mut graph = Graph::new(self.group, services, &others);
        graph.builds_roots = !self.is_on_demand;
        Container(Arc::new(Owner {
            instances: Instances::new(graph, settings),
            configuration: Configuration { sources, supplied },
            shutdown: Arc::default(),
            shutdown_timeout: settings.shutdown.timeout,
            has_app: false.into(),
        }))
    }

    /// Builds only the `.instance(..)` values, ignoring registered services, and returns a link to each.
    /// `RequestBuilder` uses this.
    pub(crate) async fn build_supplied(
        self,
        settings: &Settings,
    ) -> Result<(Arc<Instances>, Vec<Link>), BuildError> {
        let (mut services, mut mistakes) = (Vec::new(), Mistakes::default());
        self.replacements.iter().for_each(|it| it.apply(&mut services, &mut mistakes));
        let needs = services.iter().map(|it| Dependency {
            want: Want::One,
            key: it.key,
            location: it.location,
        });
        let needs: Vec<_> = needs.collect();
        let instances = Instances::new(Graph::new(None, services, &[]), settings);
        let services = needs.iter().map(|need| need.location).enumerate().collect();
        instances.start(&StartPlan { services, completes_scopes: false }).await?;
        let links = needs.into_iter().map(|need| instances.graph.link(need)).collect();
        Ok((instances, links))
    }
}

impl Container {
    /// Closes a container whose build failed with `error`.
    pub(crate) async fn roll_back(self, error: BuildError) -> BuildError {
        match self.close().await {
            Ok(_) => error,
            Err(unclean) => error.and(format!("in rolling back, {unclean}")),
        }
    }
}

impl fmt::Debug for ContainerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerBuilder").field("group", &self.group).finish_non_exhaustive()
    }
}
