//! The builder's methods for integrations.

use super::AppBuilder;
use crate::error::{Location, Result};
use crate::pipeline::Handler;
use crate::routes::Mount;
use crate::settings::Settings;
use crate::telemetry::{Erased, Observer};

/// Changes every new [`AppBuilder`], so that settings can enable an integration without a call in the application. See
/// [`register!`](crate::integration::register). Plugins run in no fixed order.
#[derive(Clone, Copy, Debug)]
pub struct Plugin(pub fn(AppBuilder) -> AppBuilder);

inventory::collect!(Plugin);

impl AppBuilder {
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
