//! Runs each background service in a supervised task, and records how it ended.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;

use super::StartError;
use super::control::Control;
use crate::container::{Activity, Instance, Instances, Run};
use crate::error::Error;
use crate::runtime::cancellation::{Countdown, ExecutionCancellation};
use crate::runtime::supervision::{Outcome, supervise};
use crate::runtime::time::{Alarm, Stage};
use crate::support::FOREVER;
use crate::support::sync::lock;

/// A background service that is constructed and not yet running.
pub(super) struct Background {
    pub(super) activity: Arc<Activity>,
    name: String,
    service: Instance,
    run: Run,
}

impl Background {
    /// The background services of this group.
    pub(super) fn all(instances: &Instances, group: Option<&str>) -> Vec<Self> {
        let background = |node| {
            let component = instances.graph.component(node);
            let run = component.run.filter(|_| component.group == group)?;
            let (name, service) = (component.key.to_string(), instances.singleton(node).ok()?);
            let activity = instances.activities.add(Activity::new(
                format!("the background service {name}"),
                [node],
                [],
            ));
            Some(Self { activity, name, service, run })
        };
        let graph = &instances.graph;
        let on_demand = (0..graph.nodes.len()).filter(|&node| graph.component(node).runs_if_built);
        graph
            .roots()
            .chain(on_demand)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(background)
            .collect()
    }

    pub(super) fn spawn(&self, control: &Arc<Control>) {
        let (name, service, run) = (self.name.clone(), Arc::clone(&self.service), self.run);
        let (control, running) = (Arc::clone(control), self.activity.running.entry());
        control.container.instances().supervisor.workers.clone().spawn(async move {
            let timeline = &control.server.pipeline.timeline;
            let cancellation =
                ExecutionCancellation::new(Arc::clone(timeline), Stage::StoppingBackground);
            // The service may have a queue to empty, so only the shutdown stage limits its time after cancellation.
            let mut countdown = Countdown::new(cancellation.clone(), FOREVER);
            let mut alarm = Alarm::new(Arc::clone(timeline));
            let outcome = supervise(run(service, cancellation.clone()), |cx| {
                countdown.poll_over(cx, &mut alarm)
            })
            .await;
            record(&control, name, outcome, cancellation.is_cancelled());
            drop(running);
            // The service may have spawned a task with a clone of the cancellation signal, which must still fire.
            poll_fn(|cx| countdown.poll_signal(cx, &mut alarm)).await;
        });
    }
}

fn record(
    control: &Control,
    service: String,
    outcome: Outcome<Result<(), Error>>,
    was_signalled: bool,
) {
    let cause = match outcome {
        Outcome::Returned(Ok(())) if !was_signalled => {
            return tracing::debug!(service, "background service finished");
        }
        Outcome::Returned(Err(error)) if !(was_signalled && error.is_cancelled()) => error,
        Outcome::Panicked(panic) => Error::internal(panic),
        Outcome::Returned(_) => return lock(&control.draft).background_stopped.push(service),
        Outcome::Dropped => {
            tracing::warn!(service, "background service ignored its signal, and was dropped");
            return lock(&control.draft).background_dropped.push(service);
        }
    };
    let failure = StartError::Background { service, cause: Arc::new(cause) };
    if control.shutdown.requested.is_cancelled() {
        lock(&control.draft).failures.push(failure.to_string());
    }
    control.fail(failure);
}
