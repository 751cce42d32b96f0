//! The builder's methods for integrations.

use std::any::Any;

use super::AppBuilder;
use crate::error::{BuildError, Location, Registered, Result, extensions};
use crate::pipeline::Handler;
use crate::routes::Mount;
use crate::settings::Settings;
use crate::telemetry::{Erased, Observer};

/// Changes every app as its build begins, for an integration that its settings alone turn on. Plugins run in no fixed
/// order, and an error fails the build.
///
/// ```standalone_crate
/// use lily::integration::{Plugin, register};
///
/// #[lily::config("probes", library)]
/// #[derive(serde::Deserialize)]
/// struct ProbesConfig {
///     #[serde(default)]
///     enabled: bool,
/// }
///
/// register!(Plugin(|builder| {
///     Ok(if builder.config::<ProbesConfig>()?.enabled { builder.health() } else { builder })
/// }));
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Plugin(pub fn(AppBuilder) -> Result<AppBuilder, BuildError>);

impl Registered for Plugin {}

impl AppBuilder {
    pub(super) fn with_plugins(self) -> Result<Self, BuildError> {
        let mut plugins =
            extensions().filter_map(|item| (item as &dyn Any).downcast_ref::<Plugin>());
        plugins.try_fold(self, |builder, plugin| plugin.0(builder))
    }

    /// Mounts `handler` at `path`. Its [`kind`](Handler::kind) decides whether it also gets the paths below `path`.
    #[track_caller]
    pub fn handler(mut self, path: &'static str, handler: impl Handler) -> Self {
        self.routes.mounts.push(Mount::new(path, Location::here(), handler));
        self
    }

    /// Adds an observer, which `make` constructs once the settings are read. An error fails the build.
    pub fn observer<O: Observer>(
        mut self,
        make: impl FnOnce(&Settings) -> Result<O> + Send + 'static,
    ) -> Self {
        self.observers.push(Box::new(|settings| Ok(Box::new(Erased(make(settings)?)))));
        self
    }

    /// Changes the defaults of settings, so that the file and the environment still override them.
    pub fn default_settings(mut self, edit: impl FnOnce(&mut Settings) + Send + 'static) -> Self {
        self.defaults.push(Box::new(edit));
        self
    }
}
