//! The services that have been constructed from a graph.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use super::{Activities, Activity, Graph, Instance, Lifetime, Recipe, Scope, StartPlan};
use crate::error::{BuildError, Error, Location, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::{Outcome, Supervisor, supervise};
use crate::settings::Settings;
use crate::support::sync::BoxFuture;

/// Constructs, keeps and disposes the services of one graph.
pub(crate) struct Instances {
    pub(crate) graph: Graph,
    /// One for each node of the graph.
    pub(super) slots: Box<[Slot]>,
    /// The singletons, and the transients injected into singletons, controllers, guards or middleware, in order of
    /// creation.
    pub(super) root: Scope,
    pub(crate) activities: Activities,
    pub(crate) supervisor: Supervisor,
}

/// The state of one service.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) singleton: OnceLock<Instance>,
    /// How many instances have a `dispose` that has not been called yet.
    pub(super) undisposed: AtomicUsize,
    /// Counts the running `Scoped::run` jobs of this service.
    pub(super) jobs: OnceLock<Arc<Activity>>,
}

impl Instances {
    pub(super) fn new(graph: Graph, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            slots: graph.nodes.iter().map(|_| Slot::default()).collect(),
            graph,
            root: Scope::default(),
            activities: Activities::default(),
            supervisor: Supervisor::new(settings.request.cleanup),
        })
    }

    /// Constructs and initializes the singletons of `plan` that do not exist yet.
    pub(crate) async fn start(self: &Arc<Self>, plan: &StartPlan) -> Result<(), BuildError> {
        for &(node, location) in &plan.services {
            let (recipe, slot) = (&self.graph.nodes[node].recipe, &self.slots[node].singleton);
            if recipe.component.lifetime() == Lifetime::Singleton && slot.get().is_none() {
                let instance =
                    starting(recipe, location, self.create(node, &self.root, None)).await?;
                slot.get_or_init(|| instance);
            }
        }
        Ok(())
    }

    /// Constructs a controller, a guard or a middleware.
    pub(crate) async fn start_consumer(
        self: &Arc<Self>,
        recipe: &Recipe,
    ) -> Result<Instance, BuildError> {
        starting(recipe, recipe.component.location, self.construct(recipe, &self.root, None)).await
    }

    /// The name and the `check` future of each constructed singleton that implements `ServiceTrait`.
    pub(crate) fn checks(
        &self,
        cancellation: &ExecutionCancellation,
    ) -> Vec<(String, BoxFuture<'static, Result<()>>)> {
        let check = |(node, slot): (usize, &Slot)| {
            let (instance, hooks) = slot.singleton.get().zip(self.graph.component(node).hooks)?;
            Some((self.graph.name(node), (hooks.check)(Arc::clone(instance), cancellation.clone())))
        };
        self.slots.iter().enumerate().filter_map(check).collect()
    }

    pub(crate) fn singleton(&self, node: usize) -> Result<Instance> {
        self.slots[node].singleton.get().cloned().ok_or_else(|| {
            let name = self.graph.name(node);
            Error::internal(match self.graph.component(node).lifetime() {
                Lifetime::Singleton => format!("`{name}` has not been constructed"),
                _ => format!("`{name}` is not a singleton; reach it through `Scoped<{name}>`"),
            })
        })
    }
}

/// Awaits `construction`, and turns its error or panic into a `BuildError` at `location`.
async fn starting(
    recipe: &Recipe,
    location: Location,
    construction: impl Future<Output = Result<Instance>>,
) -> Result<Instance, BuildError> {
    let (by_clock, really) = (tokio::time::Instant::now(), std::time::Instant::now());
    let mut cause = match supervise(construction, |_| Poll::Pending).await {
        Outcome::Returned(Ok(instance)) => return Ok(instance),
        Outcome::Returned(Err(error)) => error.to_string(),
        Outcome::Panicked(panic) => panic.to_string(),
        Outcome::Dropped => unreachable!("a constructor has no time limit"),
    };
    if by_clock.elapsed() > really.elapsed() + Duration::from_millis(100) {
        cause += "\nthe test's clock is paused, so its time ran out at once: fake it, or use `#[lily::test(real_time)]`";
    }
    Err(BuildError::at(location, format!("`{}` could not start: {cause}", recipe.component.key)))
}
