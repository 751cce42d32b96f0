//! Counts the work that uses services, so that disposal can leave alone what is still in use.

use std::sync::{Arc, Mutex};

use super::Link;
use super::graph::reachable;
use crate::runtime::supervision::Gauge;
use crate::support::sync::lock;

/// A kind of work that uses services: a route, a background service, the jobs of a `Scoped`. While any such work runs,
/// the services that it can reach are not disposed.
#[derive(Default)]
pub(crate) struct Activity {
    name: String,
    /// The nodes of the services that the work uses directly.
    pub(super) roots: Vec<usize>,
    /// Started by a service, through `Scoped::run` or a `Tracker`. An app tracks its routes and background services
    /// itself, and finds the remaining work to wait for by this flag.
    pub(crate) is_job: bool,
    pub(crate) running: Arc<Gauge>,
}

/// All activities of one container.
#[derive(Default)]
pub(crate) struct Activities(Mutex<Vec<Arc<Activity>>>);

impl Activities {
    pub(crate) fn add(&self, activity: Activity) -> Arc<Activity> {
        let activity = Arc::new(activity);
        lock(&self.0).push(Arc::clone(&activity));
        activity
    }

    pub(super) fn running(&self) -> Vec<Arc<Activity>> {
        lock(&self.0).iter().filter(|activity| activity.running.count() > 0).cloned().collect()
    }

    /// Waits until none of the activities that `select` picks is running.
    pub(crate) async fn ended(&self, select: fn(&Activity) -> bool) {
        while let Some(activity) = self.running().into_iter().find(|activity| select(activity)) {
            activity.running.empty().await;
        }
    }
}

impl Activity {
    /// Work that holds the services `roots`, and all that `links` lead to.
    pub(crate) fn new<'a>(
        name: String,
        roots: impl IntoIterator<Item = usize>,
        links: impl IntoIterator<Item = &'a [Link]>,
    ) -> Self {
        let roots = roots.into_iter().chain(links.into_iter().flat_map(reachable)).collect();
        Self { name, roots, is_job: false, running: Arc::default() }
    }

    pub(super) fn into_job(self) -> Self {
        Self { is_job: true, ..self }
    }

    /// The activity's name and count for the shutdown report, or `None` if nothing is running.
    pub(crate) fn describe(&self) -> Option<String> {
        match self.running.count() {
            0 => None,
            1 => Some(self.name.clone()),
            count => Some(format!("{} ({count} times)", self.name)),
        }
    }
}
