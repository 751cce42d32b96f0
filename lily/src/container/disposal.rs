//! The end of a container: its own services are disposed, but for those that running work can reach.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::Store;
use super::hooks::Hooks;
use super::scope::Made;
use crate::error::Result;
use crate::runtime::cancellation::CleanupCancellation;
use crate::runtime::supervision::{Outcome, ShutdownReport, attempt, span_of};
use crate::runtime::time::{Stage, Timeline};
use crate::support::FOREVER;
use crate::support::sync::lock;

impl Store {
    /// Begins to close a container that no app's shutdown will close.
    pub(super) fn begin_close(self: &Arc<Self>) {
        self.closing.cancel();
        if self.close_claimed.swap(true, Ordering::SeqCst) {
            return;
        }
        let store = Arc::clone(self);
        self.workers.oversee(async move {
            let (began, timeline) = (Instant::now(), &store.timeline);
            timeline.begin_shutdown(store.shutdown_timeout);
            timeline.advance(Stage::StoppingBackground);
            let users_ended = async {
                while let Some(activity) = store.running().pop() {
                    activity.running.empty().await;
                }
            };
            let _ = timeout_at(timeline.end_of(Stage::StoppingBackground), users_ended).await;
            let mut report = ShutdownReport::default();
            store.dispose(timeline, &mut report).await;
            timeline.advance(Stage::Closed);
            report.elapsed = began.elapsed();
            store.publish(report);
        });
    }

    /// Leaves the closing to the app that owns the container.
    pub(crate) fn leave_close_to_app(&self) {
        self.close_claimed.store(true, Ordering::SeqCst);
    }

    pub(crate) fn publish(&self, report: ShutdownReport) {
        self.report.send_replace(Some(report));
    }

    /// Disposes the container's own services, last created first.
    pub(crate) async fn dispose(&self, timeline: &Timeline, report: &mut ShutdownReport) {
        self.is_disposing.store(true, Ordering::SeqCst);
        timeline.advance(Stage::Disposing);
        let mut in_use = Vec::new();
        for activity in self.running() {
            if let Some(description) = activity.describe() {
                report.still_running.push(description);
                in_use.extend(&activity.roots);
            }
        }
        let mut held: HashSet<_> = self.graph.reach(in_use).into_iter().collect();

        let owned = |made: &Made| {
            Some((made.node, Arc::clone(&made.instance), self.graph.component(made.node).hooks?))
        };
        let services: Vec<_> = lock(&self.root.made).iter().rev().filter_map(owned).collect();
        for (node, instance, hooks) in services {
            if held.contains(&node) {
                continue;
            }
            let name = self.graph.name(node);
            let what = format!("the dispose of {name}");
            self.slots[node].undisposed.fetch_sub(1, Ordering::Relaxed);
            match self.dispose_apart(instance, hooks, timeline).instrument(span_of(&what)).await {
                Some(outcome) => {
                    if self.cleanup_log.record(what, outcome, timeline) {
                        report.disposed.push(name);
                    }
                }
                None => {
                    report.still_running.push(what);
                    held.extend(self.graph.reach([node]));
                }
            }
        }
        let is_left = |node: &usize| self.slots[*node].undisposed.load(Ordering::Relaxed) > 0;
        let left = (0..self.slots.len()).filter(is_left);
        report.undisposed.extend(left.map(|node| self.graph.name(node)));
        self.cleanup_log.report(report);
    }

    /// Runs one `dispose` on this task's clock. `None` means that it was not seen to end.
    async fn dispose_apart(
        &self,
        instance: super::Instance,
        hooks: Hooks,
        timeline: &Timeline,
    ) -> Option<Outcome<Result<()>>> {
        let cleanup = CleanupCancellation::until(timeline.allow(FOREVER).until);
        let view = cleanup.clone();
        let mut task = self.workers.spawn_apart(Instrument::in_current_span(async move {
            let mut signal = pin!(view.cancelled());
            let dispose = (hooks.dispose)(&instance, view.clone());
            attempt(&view, dispose, |cx| signal.as_mut().poll(cx)).await
        }));
        let ended = match timeout_at(cleanup.deadline()?, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                cleanup.raise();
                // Dropping takes no time unless a thread is blocked, so a little is enough to tell.
                let patience = (timeline.end_of(Stage::Disposing) - Instant::now()) / 4;
                tokio::time::timeout(patience, &mut task)
                    .await
                    .inspect_err(|_| task.abort())
                    .ok()?
            }
        };
        Some(ended.unwrap_or_else(|runtime_gone| Outcome::Returned(Err(runtime_gone.into()))))
    }
}
