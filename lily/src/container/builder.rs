//! `ContainerBuilder`: gathers the registered services and the caller's replacements into a container.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::configuration::read_config;
use super::graph::Graph;
use super::group::registered_name;
use super::replacement::{Choice, Replacement};
use super::{
    Component, Configuration, Container, Dependency, Generic, Instances, Key, Link, Owner, Role,
    StartPlan, Want, check_group, generic, named, registered,
};
use crate::error::{BuildError, Location, Mistakes};
use crate::parse::text::is_same_key;
use crate::settings::{self, OWN_TABLES, Settings, Sources};

/// Builds a [`Container`] that the caller owns. Its methods match those of
/// [`AppBuilder`](crate::AppBuilder).
#[derive(Default)]
#[must_use]
pub struct ContainerBuilder {
    pub(crate) group: Option<String>,
    /// A second group, whose services count as those of `group`.
    pub(crate) admin_group: Option<String>,
    pub(crate) config_files: Vec<PathBuf>,
    edits: Vec<Edit>,
    /// Builds only the services that an app's routes reach.
    pub(crate) is_on_demand: bool,
    replacements: Vec<Replacement>,
    choices: Vec<Choice>,
    /// From `.service`.
    added: Vec<fn() -> Component>,
    /// The app's own guards and middleware, which may ask for generic services.
    pub(crate) policies: Vec<fn() -> Component>,
}

pub(crate) type Edit = Box<dyn FnOnce(&mut Settings) + Send>;

impl ContainerBuilder {
    /// Builds this group's services, and the ungrouped ones that they reach.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Also builds the services of the group that an app's admin listener is to serve.
    pub fn admin_group(mut self, group: impl Into<String>) -> Self {
        self.admin_group = Some(group.into());
        self
    }

    /// Reads this file, which must exist, in place of `lily.toml`. A later file overrides an earlier one, key by key.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_files.push(path.into());
        self
    }

    /// Changes the settings that the container and its services see, after the files and the environment.
    pub fn settings(mut self, edit: impl FnOnce(&mut Settings) + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }

    /// Reads a `#[config]` table now, from the files given so far and the environment.
    ///
    /// # Errors
    /// Fails if a file cannot be read, if the table is wrong, or if `T` has no `#[config]`.
    #[track_caller]
    pub fn config<T: Send + Sync + 'static>(&self) -> Result<Arc<T>, BuildError> {
        if let Some(supplied) = self.supplied() {
            return Ok(supplied);
        }
        read_config(&Sources::read(&self.config_files)?, Location::here())
    }

    /// The value that was given for `T` with [`instance`](Self::instance), if any.
    pub fn supplied<T: 'static>(&self) -> Option<Arc<T>> {
        self.replacements.iter().rev().find_map(Replacement::value)
    }

    /// Makes `P` the one provider of the interface `T`. The others are constructed only if something else needs them.
    #[track_caller]
    pub fn bind<T: ?Sized + 'static, P: 'static>(mut self) -> Self {
        self.choices.retain(|earlier| earlier.interface != Key::of::<T>());
        self.choices.push(Choice {
            interface: Key::of::<T>(),
            provider: Key::of::<P>(),
            location: Location::here(),
        });
        self
    }

    /// Adds one instantiation of a generic service, which is then built whether or not anything asks for it.
    pub fn service<S: Generic<Target = S>>(mut self) -> Self {
        self.added.push(S::instantiate);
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
    pub async fn build(mut self) -> Result<Container, BuildError> {
        let mut mistakes = Mistakes::default();
        let sources = Sources::read(&self.config_files)?;
        let edit = |settings: &mut _| self.edits.drain(..).for_each(|edit| edit(settings));
        let settings = settings::load(|_| {}, &sources, edit, &mut mistakes);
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
        !(self.replacements.is_empty() && self.choices.is_empty() && self.added.is_empty())
    }

    /// Links the group's services into a container in which nothing is constructed yet.
    pub(crate) fn assemble(
        self,
        mut sources: Sources,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Container {
        let mut components = registered();
        for component in components.iter_mut().filter(|it| it.group.is_some()) {
            if component.group == self.admin_group.as_deref() {
                component.group = registered_name(self.group.as_deref());
            }
        }
        generic::instantiate(&mut components, &self.added, &self.policies, self.group.as_deref());
        let tables: Vec<_> = components.iter().flat_map(named::tables_of).collect();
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
        named::copy_for_tables(&mut services, mistakes);
        services.push(Component::settings(settings));
        self.choices.iter().for_each(|choice| choice.apply(&mut services, mistakes));
        for replacement in &self.replacements {
            replacement.apply(&mut services, mistakes);
        }
        let supplied = self.replacements.iter().filter(|replacement| replacement.is_instance);
        let supplied = supplied.map(|instance| (instance.offer.key, instance.location)).collect();
        let mut graph = Graph::new(self.group, services, &others);
        graph.builds_roots = !self.is_on_demand;
        Container(Arc::new(Owner {
            instances: Instances::new(graph, settings),
            configuration: Configuration { sources, files: self.config_files, supplied },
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
