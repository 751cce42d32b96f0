//! `Tracker`, which spawns tasks that shutdown waits for.

use std::fmt;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::Instrument;

use super::{Activity, Instances, Recipe};
use crate::error::{CancelReason, Cancelled};
use crate::runtime::supervision::{Counted, Supervisor};
use crate::runtime::time::Stage;

/// Spawns work of a singleton that must outlive its caller, such as an acknowledgement to a queue.
///
/// A singleton, a controller, a guard or a middleware asks for a `Tracker` as a field or an argument of `new`. Shutdown
/// waits for the tasks together with the background services, and only then disposes the tracker's owner. A task that
/// takes too long is named in the report, and the services that it can reach are left undisposed. The tasks get no
/// cancellation signal, so write an endless loop as a [`BackgroundService`](crate::BackgroundService).
///
/// ```
/// use lily::integration::Tracker;
/// use lily::prelude::*;
/// # async fn acknowledge(_: u64) {}
///
/// #[service]
/// struct Queue {
///     tracker: Tracker,
/// }
///
/// impl Queue {
///     fn acknowledge_later(&self, message: u64) -> Result<()> {
///         self.tracker.spawn(acknowledge(message))?;
///         Ok(())
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Tracker {
    activity: Arc<Activity>,
    supervisor: Supervisor,
}

impl Tracker {
    pub(super) fn new(instances: &Instances, owner: &Recipe) -> Self {
        let key = owner.component.key;
        let own_node = instances.graph.providers(key).iter().map(|binding| binding.node);
        let activity = Activity::new(format!("a task of {key}"), own_node, [&owner.links[..]]);
        Self {
            activity: instances.activities.add(activity.into_job()),
            supervisor: instances.supervisor.clone(),
        }
    }

    /// Runs `work` in a task of its own. Dropping the handle does not stop it.
    ///
    /// # Errors
    /// Fails without starting `work` once the container has begun to dispose its services. As a response, the error is
    /// a 503.
    pub fn spawn<F>(&self, work: F) -> Result<JoinHandle<F::Output>, Cancelled>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        // Count first, then check the stage: either disposal sees the count, or this check sees that disposal has
        // begun.
        let counted =
            Counted { work: work.in_current_span(), _entry: self.activity.running.entry() };
        if self.supervisor.timeline.stage() >= Stage::Disposing {
            return Err(Cancelled(CancelReason::Shutdown));
        }
        Ok(self.supervisor.workers.spawn(counted.run()))
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").field("running", &self.activity.running.count()).finish()
    }
}
