//! `AppBuilder::build`: reads the settings, runs every check, and only then constructs services and routes.

use std::sync::Arc;

use super::builder::Edit;
use super::control::Control;
use super::health::{self, Polls};
use super::{App, AppBuilder, interrupt};
use crate::container::{Container, ContainerBuilder, check_group};
use crate::error::{BuildError, Mistakes};
use crate::routes::RouteTable;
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
        let builder = self.with_plugins()?;
        let Self { defaults, edits, observers, mut routes, services, container, .. } = builder;
        let mut mistakes = Mistakes::default();
        let sources = Sources::read(services.config_file.as_deref())?;
        let settings = settings::load(apply(defaults), &sources, apply(edits), &mut mistakes);
        if !cfg!(feature = "otlp") && !settings.otlp.endpoint.is_empty() {
            mistakes.add("`otlp.endpoint` is set, but Lily was built without its `otlp` feature");
        }
        let observers = observers.into_iter().map(|make| make(&settings));
        let observers =
            observers.filter_map(|made| made.map_err(|error| mistakes.add(error.to_string())).ok());
        let telemetry = Arc::new(Telemetry::start(&settings.log, observers.collect()));
        let tls = Certificate::load(&settings.tls, &mut mistakes);

        let owns_container = container.is_none();
        let containers_group = container.as_ref().and_then(|it| it.instances().graph.group.clone());
        let group = services.group.clone().or(containers_group);
        let group = group.as_deref();
        check_group(group, &mut mistakes);
        let container = match container {
            Some(container) => {
                check_supplied(&container, &services, group, &mut mistakes);
                container
            }
            None => services.assemble(sources, &settings, &mut mistakes),
        };
        let instances = container.instances();
        // An app shares one shutdown with a container that it owns. With a borrowed container the app's shutdown is a
        // child, so that closing the container closes the app first.
        let (shutdown, timeline) = match owns_container {
            true => (Arc::clone(container.shutdown()), Arc::clone(&instances.supervisor.timeline)),
            false => (Arc::new(container.shutdown().child()), Arc::default()),
        };

        let polls = Arc::<Polls>::default();
        let health = |at| health::routes(at, shutdown.requested.clone(), Arc::clone(&polls));
        routes.mounts.extend(builder.health.into_iter().flat_map(health));
        #[cfg(feature = "openapi")]
        let document = builder.openapi.map(|api| super::openapi::Served::mount(api, &mut routes));
        let table = RouteTable::collect(&instances.graph, group, routes, &settings, &mut mistakes);
        let plan = container.plan(Some(&table.consumers()), &mut mistakes);
        mistakes.check()?;
        #[cfg(feature = "openapi")]
        document.map(|document| document.write(&table)).transpose()?;
        container.attach(&mut mistakes);
        mistakes.check()?;

        let constructed = async {
            instances.start(&plan).await?;
            table.construct(instances, &plan, &settings, timeline).await
        };
        let constructed = interrupt::unless_signalled(settings.shutdown.timeout, constructed).await;
        let mut pipeline = match constructed.unwrap_or_else(|| Err(BuildError::interrupted())) {
            Ok(pipeline) => pipeline,
            Err(error) if owns_container => return Err(container.roll_back(error).await),
            Err(error) => return Err(error),
        };
        let cleanup_log = Arc::clone(&instances.supervisor.cleanup_log);
        let statistics = Statistics { load: Arc::clone(&pipeline.load), cleanup_log };
        telemetry.tell(|observer| observer.built(statistics.clone()));
        pipeline.telemetry = telemetry.watches_requests().then(|| Arc::clone(&telemetry));
        let server =
            Server { pipeline: Arc::new(pipeline), settings, connections: Arc::default(), tls };
        Ok(App::new(Control::new(
            container,
            owns_container,
            server,
            group,
            shutdown,
            polls,
            telemetry,
        )))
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
        mistakes.add("the container is already built, so give instances and replacements to `Container::builder()`");
    }
    if let Some(group) = group.filter(|&group| container.instances().graph.lacks_services_of(group))
    {
        mistakes.add(format!(
            "the container was built without the services of the group \"{group}\"\n\
             add `.group(\"{group}\")` to `Container::builder()`"
        ));
    }
}
