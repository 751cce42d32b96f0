//! The builder's methods for integrations.

use super::AppBuilder;
use crate::error::{Location, Result};
use crate::pipeline::Handler;
use crate::routes::Mount;
use crate::settings::Settings;
use crate::telemetry::{Erased, Observer};

/// Changes every new [`AppBuilder`], for an integration that its settings alone turn on. See
/// [`register!`](crate::integration::register). Plugins run in no fixed order.
#[derive(Clone, Copy, Debug)]
pub struct Plugin(pub fn(AppBuilder) -> AppBuilder);

inventory::collect!(Plugin);

impl AppBuilder {
    /// Gives `handler` the requests at or under `path`, as its [`kind`](Handler::kind) says.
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
