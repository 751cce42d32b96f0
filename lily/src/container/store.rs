use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::graph::{Graph, reachable};
use super::{Activity, Consumer, Instance, Key, Lifetime, Recipe, Scope};
use crate::error::{BuildError, Error, Location, Mistakes, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::supervision::{CleanupLog, Outcome, ShutdownReport, Workers, supervise};
use crate::runtime::time::Timeline;
use crate::settings::{OWN_TABLES, Settings, Sources};
use crate::support::sync::BoxFuture;

/// The inside of a container: the graph, and what has been made from it.
pub(crate) struct Store {
    pub(crate) graph: Graph,
    pub(crate) cleanup_log: CleanupLog,
    pub(crate) workers: Workers,
    /// Fires when the container begins to close.
    pub(crate) closing: CancellationToken,
    pub(super) slots: Box<[Slot]>,
    /// The singletons, and the transients that long-lived things hold, in order of creation.
    pub(super) root: Scope,
    pub(super) activities: Mutex<Vec<Arc<Activity>>>,
    /// Set once disposal has begun, when no job may open a scope any more.
    pub(super) is_disposing: AtomicBool,
    pub(super) close_claimed: AtomicBool,
    pub(crate) timeline: Arc<Timeline>,
    pub(super) shutdown_timeout: Duration,
    pub(super) report: watch::Sender<Option<ShutdownReport>>,
    has_app: AtomicBool,
    instances: Vec<(Key, Location)>,
    sources: Sources,
}

/// The state of one service.
#[derive(Default)]
pub(super) struct Slot {
    singleton: OnceLock<Instance>,
    /// For a service of Lily's own: where the application asks for it.
    asked_at: OnceLock<Location>,
    /// How many instances with a `dispose` exist, on which it has not been called.
    pub(super) undisposed: AtomicUsize,
    /// The jobs that `Scoped::run` has open for this service.
    pub(super) jobs: OnceLock<Arc<Activity>>,
}

impl Store {
    pub(super) fn new(
        graph: Graph,
        instances: Vec<(Key, Location)>,
        sources: Sources,
        settings: &Settings,
    ) -> Arc<Self> {
        Arc::new(Self {
            slots: graph.nodes.iter().map(|_| Slot::default()).collect(),
            graph,
            cleanup_log: CleanupLog::new(settings.request.cleanup),
            workers: Workers::current(),
            closing: CancellationToken::new(),
            root: Scope::default(),
            activities: Mutex::default(),
            is_disposing: AtomicBool::new(false),
            close_claimed: AtomicBool::new(false),
            timeline: Arc::default(),
            shutdown_timeout: settings.shutdown.timeout,
            report: watch::Sender::new(None),
            has_app: AtomicBool::new(false),
            instances,
            sources,
        })
    }

    /// Checks the wiring, reads the configuration that it needs, and lists what to start.
    /// Without `consumers` an app may still come, so nothing counts as unused.
    pub(crate) fn plan(
        &self,
        consumers: Option<&[Consumer<'_>]>,
        mistakes: &mut Mistakes,
    ) -> Vec<usize> {
        let plan = self.graph.check(consumers, mistakes);
        self.note_askers(&plan, consumers.unwrap_or_default());
        for &node in &plan {
            let component = self.graph.component(node);
            let Some(table) = component.table else { continue };
            if OWN_TABLES.iter().any(|own| table.name.split('.').next() == Some(own)) {
                let message = format!(
                    "the table `{}` is Lily's own; give `{}` another",
                    table.name, component.key
                );
                mistakes.add_at(component.location, message);
                continue;
            }
            match (table.read)(&self.sources, table.name) {
                Ok(config) => drop(self.slots[node].singleton.set(config)),
                Err(message) => mistakes.add_at(self.location(node), message),
            }
        }
        if let Some(consumers) = consumers {
            let services = plan.iter().map(|&node| self.graph.links(node));
            let links = services.chain(consumers.iter().map(|consumer| consumer.links));
            let fed: HashSet<_> =
                links.flat_map(reachable).map(|node| self.graph.component(node).key).collect();
            for (key, location) in self.instances.iter().filter(|(key, _)| !fed.contains(key)) {
                let fix = "if it stands for an interface, name that: `.instance::<dyn Trait>(..)`";
                mistakes
                    .add_at(*location, format!("nothing needs this instance of `{key}`\n{fix}"));
            }
        }
        plan
    }

    /// A failure of one of Lily's services should point at the application's code, and not at Lily's.
    fn note_askers(&self, plan: &[usize], consumers: &[Consumer<'_>]) {
        let services = plan.iter().rev().map(|&node| (Some(node), self.graph.links(node)));
        for (owner, links) in
            consumers.iter().map(|consumer| (None, consumer.links)).chain(services)
        {
            let inherited = owner.and_then(|owner| self.slots[owner].asked_at.get().copied());
            for link in links {
                let asked = reachable(std::slice::from_ref(link));
                for node in
                    asked.filter(|&node| self.graph.component(node).key.path.starts_with("lily::"))
                {
                    self.slots[node]
                        .asked_at
                        .get_or_init(|| inherited.unwrap_or(link.dependency.location));
                }
            }
        }
    }

    fn location(&self, node: usize) -> Location {
        self.slots[node].asked_at.get().copied().unwrap_or(self.graph.component(node).location)
    }

    /// Lets one app use the container, ever.
    pub(crate) fn attach(&self, mistakes: &mut Mistakes) {
        if self.closing.is_cancelled() {
            mistakes.add("the container is closed");
        } else if self.has_app.swap(true, Ordering::Relaxed) {
            mistakes.add("an app was already built on this container; each app needs its own");
        }
    }

    /// Constructs and initializes the singletons of `plan` that do not exist yet.
    pub(crate) async fn start(self: &Arc<Self>, plan: &[usize]) -> Result<(), BuildError> {
        for &node in plan {
            let (recipe, slot) = (&self.graph.nodes[node].recipe, &self.slots[node].singleton);
            if recipe.component.lifetime() == Lifetime::Singleton && slot.get().is_none() {
                let instance =
                    starting(recipe, self.location(node), self.create(node, &self.root, None))
                        .await?;
                slot.get_or_init(|| instance);
            }
        }
        Ok(())
    }

    /// Constructs a controller or a policy.
    pub(crate) async fn start_consumer(
        self: &Arc<Self>,
        recipe: &Recipe,
    ) -> Result<Instance, BuildError> {
        starting(recipe, recipe.component.location, self.construct(recipe, &self.root, None)).await
    }

    /// The `check` of each singleton that has started, with its name.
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
