//! The container's part of shutdown: disposes its long-lived services, except those that running work can still reach.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::Instances;
use super::hooks::Hooks;
use super::scope::Created;
use crate::error::Result;
use crate::runtime::cancellation::CleanupCancellation;
use crate::runtime::supervision::{Outcome, ShutdownReport, Workload, attempt, span_of};
use crate::runtime::time::{Stage, Timeline};
use crate::support::FOREVER;
use crate::support::sync::lock;

impl Workload for Instances {
    /// An app that borrows the container is one of its activities, and drains its own requests.
    async fn ended(&self, stage: Stage) {
        if stage == Stage::StoppingBackground {
            self.activities.ended(|_| true).await;
        }
    }

    async fn dispose(&self) -> ShutdownReport {
        let mut report = ShutdownReport::default();
        self.dispose_into(&mut report).await;
        report
    }
}

impl Instances {
    /// Disposes the container's own services, last created first.
    pub(crate) async fn dispose_into(&self, report: &mut ShutdownReport) {
        let timeline = &*self.supervisor.timeline;
        let mut in_use = Vec::new();
        for activity in self.activities.running() {
            if let Some(description) = activity.describe() {
                report.still_running.push(description);
                in_use.extend(&activity.roots);
            }
        }
        let mut held: HashSet<_> = self.graph.reach(in_use).into_iter().collect();

        let owned = |made: &Created| {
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
                    if self.supervisor.cleanup_log.record(what, outcome, timeline) {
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
        self.supervisor.cleanup_log.report(report);
    }

    /// Runs one `dispose` outside the calling task and times it from the calling task, so that a `dispose` which blocks
    /// its thread cannot stall shutdown. `None` means that it did not end in time and may still be running.
    async fn dispose_apart(
        &self,
        instance: super::Instance,
        hooks: Hooks,
        timeline: &Timeline,
    ) -> Option<Outcome<Result<()>>> {
        let cleanup = CleanupCancellation::until(timeline.allow(FOREVER).until);
        let view = cleanup.clone();
        let mut task =
            self.supervisor.workers.spawn_apart(Instrument::in_current_span(async move {
                let mut signal = pin!(view.cancelled());
                let dispose = (hooks.dispose)(&instance, view.clone());
                attempt(&view, dispose, |cx| signal.as_mut().poll(cx)).await
            }));
        let ended = match timeout_at(cleanup.deadline()?, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                cleanup.raise();
                // A signalled `dispose` is dropped at once unless its thread is blocked, so a short wait tells which is
                // the case.
                let time_limit = (timeline.end_of(Stage::Disposing) - Instant::now()) / 4;
                tokio::time::timeout(time_limit, &mut task)
                    .await
                    .inspect_err(|_| task.abort())
                    .ok()?
            }
        };
        Some(ended.unwrap_or_else(|runtime_gone| Outcome::Returned(Err(runtime_gone.into()))))
    }
}
