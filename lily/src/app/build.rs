//! `AppBuilder::build`: reads the settings, runs every check, and only then constructs services and routes.

use std::mem;
use std::sync::Arc;

use super::control::Control;
use super::health::{self, Polls};
use super::{App, AppBuilder, interrupt};
use crate::container::{Container, ContainerBuilder, Edit, check_group};
use crate::error::{BuildError, Mistakes};
use crate::routes::RouteTable;
use crate::runtime::supervision::Shutdown;
use crate::server::{Certificate, Server};
use crate::settings::{self, Settings, Sources};
use crate::telemetry::{Statistics, Telemetry};

impl AppBuilder {
    /// Loads the configuration, checks the routes and the wiring, starts the singletons, and constructs the
    /// controllers, guards and middleware. It opens no listener.
    ///
    /// The checks run before any constructor. If a constructor fails or panics, the services constructed so far are
    /// disposed in reverse order. Under `#[lily::main]`, SIGTERM or SIGINT does the same. The services of a
    /// [`container`](Self::container) that the caller supplied are left until the caller closes it.
    ///
    /// # Errors
    /// Fails if the configuration cannot be read, if the checks find mistakes (one error lists them all), if a
    /// constructor or an `initialize` fails or panics, or if a signal interrupts the build.
    ///
    /// # Panics
    /// Panics outside a tokio runtime, or if the operating system refuses to start Lily's log or control thread.
    ///
    /// # Cancel safety
    /// If the future is dropped, the services constructed so far are disposed in the background, unless the caller
    /// supplied the container.
    pub async fn build(self) -> Result<App, BuildError> {
        let mut draft = Draft::read(self)?;
        let observers =
            mem::take(&mut draft.builder.observers).into_iter().map(|make| make(&draft.settings));
        let observers = observers
            .filter_map(|made| made.map_err(|error| draft.mistakes.add(error.to_string())).ok());
        let telemetry = Telemetry::start(&draft.settings.log, observers.collect());
        let tls = Certificate::load(&draft.settings.tls, &mut draft.mistakes);

        let linked = draft.link();
        let Draft { settings, mut mistakes, .. } = draft;
        let Linked { container, owns_container, group, shutdown, polls, table, .. } = linked;
        let plan = container.plan(Some(&table.consumers()), &mut mistakes);
        mistakes.check()?;
        #[cfg(feature = "openapi")]
        linked.document.map(|document| document.write(&table)).transpose()?;
        container.attach(&mut mistakes);
        mistakes.check()?;

        let instances = container.instances();
        let constructed = async {
            instances.start(&plan).await?;
            let timeline = if owns_container {
                Arc::clone(&instances.supervisor.timeline)
            } else {
                Arc::default()
            };
            let telemetry = Arc::new(telemetry.connect(&container));
            let watching = telemetry.watches_requests().then(|| Arc::clone(&telemetry));
            Ok((table.construct(instances, &plan, &settings, timeline, watching).await?, telemetry))
        };
        let constructed = interrupt::unless_signalled(settings.shutdown.timeout, constructed).await;
        let ((pipeline, admin), telemetry) =
            match constructed.unwrap_or_else(|| Err(BuildError::interrupted())) {
                Ok(pipelines) => pipelines,
                Err(error) if owns_container => return Err(container.roll_back(error).await),
                Err(error) => return Err(error),
            };
        let cleanup_log = Arc::clone(&instances.supervisor.cleanup_log);
        let statistics = Statistics { load: Arc::clone(&pipeline.load), cleanup_log };
        telemetry.tell(|observer| observer.built(statistics.clone()));
        let connections = Arc::default();
        let server = |pipeline| Server {
            pipeline: Arc::new(pipeline),
            settings: settings.clone(),
            connections: Arc::clone(&connections),
            tls: tls.clone(),
        };
        let servers = (server(pipeline), admin.map(server));
        let group = group.as_deref();
        Ok(App::new(Control::new(
            container,
            owns_container,
            servers,
            group,
            shutdown,
            polls,
            telemetry,
        )))
    }
}

/// A builder whose settings have been read.
pub(super) struct Draft {
    builder: AppBuilder,
    sources: Sources,
    pub(super) settings: Settings,
    pub(super) mistakes: Mistakes,
}

/// An app's services and routes, linked and not yet constructed.
pub(super) struct Linked {
    pub(super) container: Container,
    pub(super) table: RouteTable,
    owns_container: bool,
    group: Option<String>,
    shutdown: Arc<Shutdown>,
    polls: Arc<Polls>,
    #[cfg(feature = "openapi")]
    document: Option<super::openapi::Served>,
}

impl Draft {
    pub(super) fn read(builder: AppBuilder) -> Result<Self, BuildError> {
        let (mut builder, mut mistakes) = (builder.with_plugins()?, Mistakes::default());
        let containers_files = builder.container.as_ref().map_or(&[][..], Container::config_files);
        let sources = Sources::read(&[containers_files, &builder.services.config_files].concat())?;
        let (defaults, edits) = (mem::take(&mut builder.defaults), mem::take(&mut builder.edits));
        let settings = settings::load(apply(defaults), &sources, apply(edits), &mut mistakes);
        if !cfg!(feature = "otlp") && !settings.otlp.endpoint.is_empty() {
            mistakes.add("`otlp.endpoint` is set, but Lily was built without its `otlp` feature");
        }
        Ok(Self { builder, sources, settings, mistakes })
    }

    /// Takes the builder's services and routes, and adds the mistakes that linking them shows.
    pub(super) fn link(&mut self) -> Linked {
        let Self { builder, sources, settings, mistakes } = self;
        let (services, mut routes) =
            (mem::take(&mut builder.services), mem::take(&mut builder.routes));
        let owns_container = builder.container.is_none();
        let containers_group =
            builder.container.as_ref().and_then(|it| it.instances().graph.group.clone());
        let group = services.group.clone().or(containers_group);
        check_group(group.as_deref(), mistakes);
        let container = match builder.container.take() {
            Some(container) => {
                check_supplied(&container, &services, group.as_deref(), mistakes);
                container
            }
            None => services.assemble(mem::take(sources), settings, mistakes),
        };
        // An app shares one shutdown with a container that it owns. With a borrowed container the app's shutdown is a
        // child, so that closing the container closes the app first.
        let shutdown = match owns_container {
            true => Arc::clone(container.shutdown()),
            false => Arc::new(container.shutdown().child()),
        };
        let polls = Arc::<Polls>::default();
        let health = |at| health::routes(at, shutdown.requested.clone(), Arc::clone(&polls));
        routes.mounts.extend(builder.health.into_iter().flat_map(health));
        #[cfg(feature = "openapi")]
        let document =
            builder.openapi.take().map(|api| super::openapi::Served::mount(api, &mut routes));
        let graph = &container.instances().graph;
        let table = RouteTable::collect(graph, group.as_deref(), routes, settings, mistakes);
        Linked {
            container,
            table,
            owns_container,
            group,
            shutdown,
            polls,
            #[cfg(feature = "openapi")]
            document,
        }
    }
}

fn apply(edits: Vec<Edit>) -> impl FnOnce(&mut Settings) {
    |settings| edits.into_iter().for_each(|edit| edit(settings))
}

/// Reports the builder's options that an already built container cannot honour.
fn check_supplied(
    container: &Container,
    services: &ContainerBuilder,
    group: Option<&str>,
    mistakes: &mut Mistakes,
) {
    if services.has_replacements() {
        mistakes.add("the container is already built, so give instances, replacements, bindings and jobs to `Container::builder()`");
    }
    for (method, group) in [("group", group), ("admin_group", services.admin_group.as_deref())] {
        if let Some(group) =
            group.filter(|&group| container.instances().graph.lacks_services_of(group))
        {
            mistakes.add(format!(
                "the container was built without the services of the group \"{group}\"\n\
                 add `.{method}(\"{group}\")` to `Container::builder()`"
            ));
        }
    }
}
