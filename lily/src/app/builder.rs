use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::control::Control;
use super::health::{self, Polls};
use super::{App, interrupt};
use crate::container::{Container, ContainerBuilder, check_group};
use crate::error::{BuildError, Error, Location, Mistakes};
use crate::pipeline::{AppPolicies, Blueprint, Cors, Guard, Middleware};
use crate::rules::{GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue};
use crate::server::{Certificate, Server};
use crate::settings::{self, Settings, Sources, Tls, TlsChoice};
use crate::telemetry::Telemetry;
use crate::web::request::Request;
use crate::web::response::Response;

type Edit = Box<dyn FnOnce(&mut Settings) + Send>;

/// Builds an [`App`] from everything annotated that is linked into the program.
///
/// What is set here overrides the environment, which overrides `lily.toml`.
///
/// ```no_run
/// use std::time::Duration;
/// use lily::prelude::*;
///
/// # async fn build() -> Result<App> {
/// let app = AppBuilder::new("0.0.0.0:8443")
///     .tls(Tls::from_pem_files("cert.pem", "key.pem"))
///     .settings(|settings| settings.request.timeout = Duration::from_secs(5))
///     .build()
///     .await?;
/// # Ok(app) }
/// ```
#[must_use]
pub struct AppBuilder {
    edits: Vec<Edit>,
    pub(crate) policies: AppPolicies,
    pub(super) services: ContainerBuilder,
    container: Option<Container>,
    health: Option<Location>,
    #[cfg(feature = "openapi")]
    pub(super) openapi: Option<crate::openapi::OpenApi>,
}

impl AppBuilder {
    /// An app that will listen on `address`: a host or an IP address, and a port. Port 0 picks a free
    /// one, which [`App::listening`] tells.
    pub fn new(address: impl Into<String>) -> Self {
        let address = address.into();
        Self::from_config().settings(|settings| settings.server.address = address)
    }

    /// An app that will listen on `server.address`, which is `127.0.0.1:8080` unless it is set.
    pub fn from_config() -> Self {
        Self {
            edits: Vec::new(),
            policies: AppPolicies::default(),
            services: Container::builder(),
            container: None,
            health: None,
            #[cfg(feature = "openapi")]
            openapi: None,
        }
    }

    /// Reads this file, which must exist, in place of `lily.toml` in the working directory.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.services = self.services.config_file(path);
        self
    }

    /// Changes settings, after the file and the environment have been read.
    pub fn settings(mut self, edit: impl FnOnce(&mut Settings) + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }

    /// Serves HTTPS with this certificate.
    pub fn tls(self, tls: Tls) -> Self {
        self.settings(|settings| settings.tls = TlsChoice::Enabled(tls))
    }

    /// Serves plain HTTP, as behind a proxy that ends TLS.
    pub fn tls_disabled(self) -> Self {
        self.settings(|settings| settings.tls = TlsChoice::Disabled)
    }

    /// Adds a middleware around every request, 404 and 405 included. The first is the outermost.
    #[track_caller]
    pub fn middleware<M: InjectedMiddleware>(mut self) -> Self {
        self.policies.middleware.push(M::policy(Location::here()));
        self
    }

    /// Like [`middleware`](Self::middleware), for one that the caller constructs.
    #[track_caller]
    pub fn middleware_value(mut self, middleware: impl Middleware) -> Self {
        self.policies.middleware.push(MiddlewareValue::policy(Location::here(), || middleware));
        self
    }

    /// Adds a guard before every action, ahead of the controllers' own.
    #[track_caller]
    pub fn guard<G: InjectedGuard>(mut self) -> Self {
        self.policies.guards.push(G::policy(Location::here()));
        self
    }

    /// Like [`guard`](Self::guard), for one that the caller constructs.
    #[track_caller]
    pub fn guard_value(mut self, guard: impl Guard) -> Self {
        self.policies.guards.push(GuardValue::policy(Location::here(), || guard));
        self
    }

    /// Lets other sites' pages call every route that has no `#[cors]` of its own.
    pub fn cors(mut self, cors: Cors) -> Self {
        self.policies.cors = Some(cors);
        self
    }

    /// Adds `GET /health/live` and `GET /health/ready`, to which no guard applies.
    ///
    /// Readiness is 503 from the moment that shutdown is asked for, and while a singleton's
    /// [`check`](crate::ServiceTrait::check) fails.
    #[track_caller]
    pub fn health(mut self) -> Self {
        self.health = Some(Location::here());
        self
    }

    /// Gives the app the last word on the response of every error, Lily's own included. `reshape` gets the
    /// error, the request, and the problem that would be sent.
    ///
    /// An error's `Display` holds its private cause, so send only its `message` and `fields`.
    pub fn map_errors(
        mut self,
        reshape: impl Fn(&Error, &Request, Response) -> Response + Send + Sync + 'static,
    ) -> Self {
        self.policies.reshape = Some(Arc::new(reshape));
        self
    }

    /// Builds this group's items, and the ungrouped services and policies that they reach, in place
    /// of the ungrouped items.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.services = self.services.group(group);
        self
    }

    /// Supplies a singleton: one of a foreign type, or a fake. It stays the caller's, so Lily neither
    /// initializes nor disposes it.
    ///
    /// What it replaces is never constructed, unless something else needs that. The build fails if
    /// nothing needs the instance, or if it stands for a scoped service.
    #[track_caller]
    pub fn instance<T: ?Sized + Send + Sync + 'static>(mut self, instance: Arc<T>) -> Self {
        self.services = self.services.instance(instance);
        self
    }

    /// Calls `make` wherever the service `T` would be constructed: once for a singleton, once for
    /// each scope, or once for each use. What it makes stays the caller's.
    #[track_caller]
    pub fn replace<T: ?Sized + Send + Sync + 'static>(
        mut self,
        make: impl Fn() -> Arc<T> + Send + Sync + 'static,
    ) -> Self {
        self.services = self.services.replace(make);
        self
    }

    /// Uses the caller's container, which stays the caller's to close. The app takes its group, unless
    /// it is given another. Only one app may ever be built on a container.
    pub fn container(mut self, container: Container) -> Self {
        self.container = Some(container);
        self
    }

    /// Loads the configuration, checks the routes and the wiring, starts the singletons, and
    /// constructs the controllers and policies. It opens no listener.
    ///
    /// The checks run before any constructor, and one error lists all that they find. If a constructor
    /// fails or panics, or this future is dropped, what the app had constructed is disposed, last first.
    /// Under `#[lily::main]`, SIGTERM or SIGINT does the same.
    pub async fn build(self) -> Result<App, BuildError> {
        let Self { edits, mut policies, services, container, .. } = self;
        let mut mistakes = Mistakes::default();
        let sources = Sources::read(services.config_file.as_deref())?;
        let code = |settings: &mut Settings| edits.into_iter().for_each(|edit| edit(settings));
        let settings = settings::load(&sources, code, &mut mistakes);
        let telemetry = Telemetry::start(&settings, &mut mistakes);
        let tls = Certificate::load(&settings.tls, &mut mistakes);

        let owns_container = container.is_none();
        let containers_group =
            container.as_ref().and_then(|container| container.store().graph.group.clone());
        let group = services.group.clone().or(containers_group);
        check_group(group.as_deref(), &mut mistakes);
        let container = match container {
            Some(container) => {
                check_supplied(&container, &services, group.as_deref(), &mut mistakes);
                container
            }
            None => services.assemble(sources, &settings, &mut mistakes),
        };
        let store = container.store();
        let closing = store.closing.child_token();
        let polls = Arc::<Polls>::default();
        let probes = |at| health::routes(at, closing.clone(), Arc::clone(&polls));
        policies.mounts.extend(self.health.into_iter().flat_map(probes));
        #[cfg(feature = "openapi")]
        let document = self.openapi.map(|api| super::openapi::Served::mount(api, &mut policies));
        #[cfg_attr(not(feature = "openapi"), expect(unused_mut))]
        let mut blueprint =
            Blueprint::new(store, group.as_deref(), policies, &settings, &mut mistakes);
        let plan = store.plan(Some(&blueprint.consumers()), &mut mistakes);
        mistakes.check()?;
        #[cfg(feature = "openapi")]
        document.map(|document| document.write(&mut blueprint)).transpose()?;
        store.attach(&mut mistakes);
        mistakes.check()?;

        let constructed = async {
            store.start(&plan).await?;
            // The jobs of a container that the app owns follow the app's shutdown.
            let timeline =
                if owns_container { Arc::clone(&store.timeline) } else { Arc::default() };
            blueprint.construct(store, &settings, timeline).await
        };
        let constructed = interrupt::unless_signalled(settings.shutdown.timeout, constructed).await;
        let mut pipeline = match constructed.unwrap_or_else(|| Err(BuildError::interrupted())) {
            Ok(pipeline) => pipeline,
            Err(error) if owns_container => return Err(container.roll_back(error).await),
            Err(error) => return Err(error),
        };
        pipeline.observer = telemetry.observer(&settings, store, &pipeline.load);
        let server =
            Server { pipeline: Arc::new(pipeline), settings, connections: Arc::default(), tls };
        Ok(App::new(Control::new(
            container,
            owns_container,
            server,
            group.as_deref(),
            closing,
            polls,
            telemetry,
        )))
    }
}

/// Reports what the builder was told about services that the caller's container cannot honour.
fn check_supplied(
    container: &Container,
    services: &ContainerBuilder,
    group: Option<&str>,
    mistakes: &mut Mistakes,
) {
    if services.has_replacements() {
        mistakes.add("the container is already built, so give instances and replacements to `Container::builder()`");
    }
    if let Some(group) = group.filter(|&group| container.store().graph.lacks_services_of(group)) {
        mistakes.add(format!(
            "the container was built without the services of the group \"{group}\"\n\
             add `.group(\"{group}\")` to `Container::builder()`"
        ));
    }
}

impl fmt::Debug for AppBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppBuilder").field("group", &self.services.group).finish_non_exhaustive()
    }
}
