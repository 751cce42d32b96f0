//! `AppBuilder::inspect`: the checks of a build, and what they saw, with nothing constructed.

use super::AppBuilder;
use super::build::Draft;
use crate::error::BuildError;
use crate::routes::Inspection;

impl AppBuilder {
    /// Lists each route with its effective guards, middleware and limits, and draws the services, in place of building
    /// the app. It reads Lily's own settings and no `#[config]` table, so it needs no secrets and no database. Of the
    /// app's code it runs only the expressions of guards that are given as values.
    ///
    /// # Errors
    /// Fails if the settings cannot be read, or if the routes or the wiring have mistakes.
    ///
    /// # Panics
    /// Panics outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Cancel safe. All the work happens in the first poll.
    pub async fn inspect(self) -> Result<Inspection, BuildError> {
        let mut draft = Draft::read(self)?;
        let linked = draft.link();
        let graph = &linked.container.instances().graph;
        let services = graph.check(Some(&linked.table.consumers()), &mut draft.mistakes);
        draft.mistakes.check()?;
        Ok(linked.table.inspect(graph, &services, &draft.settings))
    }
}
