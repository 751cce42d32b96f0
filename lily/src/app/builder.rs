//! `AppBuilder` and the methods that record an app's options. `build.rs` turns them into an `App`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::container::{Container, ContainerBuilder, Edit, Generic, Key};
use crate::error::{BuildError, Error, Location};
use crate::pipeline::{Cors, Guard, Middleware};
use crate::routes::{
    AppDeclaration, GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue, Policy,
};
use crate::settings::{Settings, Tls, TlsChoice};
use crate::telemetry::BoxObserver;
use crate::web::request::Request;
use crate::web::response::Response;

pub(super) type MakeObserver = Box<dyn FnOnce(&Settings) -> Result<BoxObserver, Error> + Send>;

/// Builds an [`App`](crate::App) from everything annotated that is linked into the program.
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
    pub(super) defaults: Vec<Edit>,
    pub(super) edits: Vec<Edit>,
    pub(super) observers: Vec<MakeObserver>,
    pub(super) routes: AppDeclaration,
    pub(super) services: ContainerBuilder,
    pub(super) container: Option<Container>,
    pub(super) health: Option<Location>,
    #[cfg(feature = "openapi")]
    pub(super) openapi: Option<crate::openapi::OpenApi>,
}

impl AppBuilder {
    /// An app that will listen on `address`: a host or an IP address, and a port. Port 0 picks a free port, which
    /// [`App::listening`](crate::App::listening) returns.
    pub fn new(address: impl Into<String>) -> Self {
        let address = address.into();
        Self::from_config().settings(|settings| settings.server.address = address)
    }

    /// An app that will listen on `server.address`, which is `127.0.0.1:8080` unless it is set.
    pub fn from_config() -> Self {
        Self {
            defaults: Vec::new(),
            edits: Vec::new(),
            observers: Vec::new(),
            routes: AppDeclaration::default(),
            services: Container::builder(),
            container: None,
            health: None,
            #[cfg(feature = "openapi")]
            openapi: None,
        }
    }

    /// Reads this file, which must exist, in place of `lily.toml` in the working directory. A later file overrides an
    /// earlier one, key by key.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.services = self.services.config_file(path);
        self
    }

    /// Reads a `#[config]` table now, for a choice that the builder needs. Give the files, a container, or an
    /// [`instance`](Self::instance) of the table first.
    ///
    /// # Errors
    /// Fails if a file cannot be read, if the table is wrong, or if `T` has no `#[config]`.
    #[track_caller]
    pub fn config<T: Send + Sync + 'static>(&self) -> Result<Arc<T>, BuildError> {
        match &self.container {
            Some(container) => container.config(Location::here()),
            None => self.services.config(),
        }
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

    /// Serves plain HTTP, as behind a proxy that terminates TLS.
    pub fn tls_disabled(self) -> Self {
        self.settings(|settings| settings.tls = TlsChoice::Disabled)
    }

    /// Puts `prefix`, such as `/api`, before the path of every action. Health routes, the OpenAPI document, folders,
    /// mounts and the admin listener stay where they are.
    #[track_caller]
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.routes.prefix = Some((prefix.into(), Location::here()));
        self
    }

    /// Adds a middleware around every request, 404 and 405 included. The first is the outermost.
    #[track_caller]
    pub fn middleware<M: InjectedMiddleware>(mut self) -> Self {
        self.routes.middleware.push(M::policy(Location::here()));
        self.services.policies.extend(self.routes.middleware.last().and_then(Policy::component));
        self
    }

    /// Like [`middleware`](Self::middleware), for one that the caller constructs.
    #[track_caller]
    pub fn middleware_value(mut self, middleware: impl Middleware) -> Self {
        self.routes.middleware.push(MiddlewareValue::policy(Location::here(), || middleware));
        self
    }

    /// Adds a guard before every action, ahead of the controllers' own.
    #[track_caller]
    pub fn guard<G: InjectedGuard>(mut self) -> Self {
        self.routes.guards.push(G::policy(Location::here()));
        self.services.policies.extend(self.routes.guards.last().and_then(Policy::component));
        self
    }

    /// Like [`guard`](Self::guard), for one that the caller constructs.
    #[track_caller]
    pub fn guard_value(mut self, guard: impl Guard) -> Self {
        self.routes.guards.push(GuardValue::policy(Location::here(), || guard));
        self
    }

    /// Lets other sites' pages call every route that has no `#[cors]` of its own.
    pub fn cors(mut self, cors: Cors) -> Self {
        self.routes.cors = Some(cors);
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

    /// Lets `reshape` rewrite the response of every error, Lily's own included. It gets the error, the request, and the
    /// problem response that would otherwise be sent.
    ///
    /// An error's `Display` holds its private cause, so send only its `message` and `fields`.
    pub fn map_errors(
        mut self,
        reshape: impl Fn(&Error, &Request, Response) -> Response + Send + Sync + 'static,
    ) -> Self {
        self.routes.reshape = Some(Arc::new(reshape));
        self.routes.error_schema = None;
        self
    }

    /// Builds this group's items, and the ungrouped services, guards and middleware that they reach, in place of the
    /// ungrouped items.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.services = self.services.group(group);
        self
    }

    /// Builds only the controller `C`, and the services that it, its guards and its middleware reach. This is for
    /// testing one controller, and can be called again for more. The app's own guards and middleware still apply.
    #[track_caller]
    pub fn only<C: 'static>(mut self) -> Self {
        self.routes.only.push((Key::of::<C>(), Location::here()));
        self.services.is_on_demand = true;
        self
    }

    /// Supplies a ready-made singleton, such as a value of another crate's type or a test fake. The caller keeps
    /// ownership, so Lily neither initializes nor disposes it.
    ///
    /// The service that the instance replaces is not constructed, unless something needs that service by another type.
    /// The build fails if nothing needs the instance, or if it replaces a scoped service.
    #[track_caller]
    pub fn instance<T: ?Sized + Send + Sync + 'static>(mut self, instance: Arc<T>) -> Self {
        self.services = self.services.instance(instance);
        self
    }

    /// Calls `make` wherever the service `T` would be constructed: once for a singleton, once for each scope, or once
    /// for each use. Lily neither initializes nor disposes the values that `make` returns.
    #[track_caller]
    pub fn replace<T: ?Sized + Send + Sync + 'static>(
        mut self,
        make: impl Fn() -> Arc<T> + Send + Sync + 'static,
    ) -> Self {
        self.services = self.services.replace(make);
        self
    }

    /// The value that was given for `T` with [`instance`](Self::instance), if any.
    pub fn supplied<T: 'static>(&self) -> Option<Arc<T>> {
        self.services.supplied()
    }

    /// Makes `P` the one provider of the interface `T`, as in `.bind::<dyn Mail, Smtp>()`. The others are constructed
    /// only if something else needs them. The build fails unless `P` has `provides = T`.
    #[track_caller]
    pub fn bind<T: ?Sized + 'static, P: 'static>(mut self) -> Self {
        self.services = self.services.bind::<T, P>();
        self
    }

    /// Adds one instantiation of a generic service. This is needed only where no field or argument names the type: for
    /// a background service, or one that is asked for by an interface.
    pub fn service<S: Generic<Target = S>>(mut self) -> Self {
        self.services = self.services.service::<S>();
        self
    }

    /// Uses an existing container, which the caller must still close. The app inherits the container's group, unless
    /// [`group`](Self::group) names another. Only one app may ever be built on a container.
    pub fn container(mut self, container: Container) -> Self {
        self.container = Some(container);
        self
    }
}

impl fmt::Debug for AppBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AppBuilder").field("group", &self.services.group).finish_non_exhaustive()
    }
}
