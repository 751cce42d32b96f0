use std::sync::Arc;

use super::graph::reachable;
use super::{Link, Store};
use crate::runtime::supervision::Gauge;
use crate::support::sync::lock;

/// A kind of work that uses services: a route, a background service, the jobs of a `Scoped`.
/// While any of it runs, what it can reach is not disposed.
pub(crate) struct Activity {
    pub(super) name: String,
    pub(super) roots: Vec<usize>,
    pub(crate) running: Arc<Gauge>,
}

impl Store {
    /// Registers work that holds the services `roots`.
    pub(crate) fn track(&self, name: String, roots: Vec<usize>) -> Arc<Activity> {
        let activity = Arc::new(Activity { name, roots, running: Arc::default() });
        lock(&self.activities).push(Arc::clone(&activity));
        activity
    }

    /// Registers work that holds what all these dependencies lead to.
    pub(crate) fn track_links<'a>(
        &self,
        name: String,
        links: impl IntoIterator<Item = &'a [Link]>,
    ) -> Arc<Activity> {
        self.track(name, links.into_iter().flat_map(reachable).collect())
    }

    /// Registers work that may use any service.
    pub(crate) fn track_all(&self, name: String) -> Arc<Activity> {
        self.track(name, (0..self.slots.len()).collect())
    }

    pub(crate) fn running(&self) -> Vec<Arc<Activity>> {
        let activities = lock(&self.activities);
        activities.iter().filter(|activity| activity.running.count() > 0).cloned().collect()
    }

    /// Waits until the jobs that `Scoped::run` opened have been disposed.
    pub(crate) async fn jobs_ended(&self) {
        let jobs = || self.slots.iter().filter_map(|slot| slot.jobs.get());
        while let Some(job) = jobs().find(|job| job.running.count() > 0) {
            job.running.empty().await;
        }
    }
}

impl Activity {
    /// Its name for a report, if any of it is running.
    pub(crate) fn describe(&self) -> Option<String> {
        match self.running.count() {
            0 => None,
            1 => Some(self.name.clone()),
            count => Some(format!("{} ({count} times)", self.name)),
        }
    }
}
