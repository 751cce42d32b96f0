use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::watch;

use crate::eventually;

/// Events in the order in which they happened. A test and its app order themselves by waiting for them.
#[derive(Debug, Default)]
pub struct Journal(watch::Sender<Vec<String>>);

impl Journal {
    /// Adds an event.
    pub fn record(&self, event: impl Display) {
        self.0.send_modify(|events| events.push(event.to_string()));
    }

    /// Every event so far.
    pub fn events(&self) -> Vec<String> {
        self.0.borrow().clone()
    }

    /// The events so far that start with `prefix`, without it.
    pub fn with_prefix(&self, prefix: &str) -> Vec<String> {
        self.0
            .borrow()
            .iter()
            .filter_map(|event| event.strip_prefix(prefix))
            .map(str::to_owned)
            .collect()
    }

    /// How often `event` has happened.
    pub fn count(&self, event: &str) -> usize {
        self.0.borrow().iter().filter(|seen| *seen == event).count()
    }

    /// For the test: waits until `event` has happened, and fails if it does not.
    pub async fn expect(&self, event: &str) {
        self.expect_times(event, 1).await;
    }

    /// For the test: waits until `event` has happened this often.
    pub async fn expect_times(&self, event: &str, times: usize) {
        let mut events = self.0.subscribe();
        let happened =
            events.wait_for(|events| events.iter().filter(|seen| *seen == event).count() >= times);
        drop(eventually(&format!("{event:?}, after {:?}", self.events()), happened).await);
    }

    /// For the app: waits, without limit, until the test records `event`.
    pub async fn gate(&self, event: &str) {
        drop(self.0.subscribe().wait_for(|events| events.iter().any(|seen| seen == event)).await);
    }

    /// For the app: blocks this thread until the test records `event`.
    pub fn block_until(&self, event: &str) {
        // Bounded, so that a failed test does not keep its runtime from ending.
        for _ in 0..30_000 {
            if self.count(event) > 0 {
                return;
            }
            std::thread::sleep(crate::ms(1));
        }
    }

    /// A value that records `event` when it is dropped.
    pub fn on_drop(self: &Arc<Self>, event: impl Display) -> impl Send + Sync + 'static {
        OnDrop(Arc::clone(self), event.to_string())
    }
}

struct OnDrop(Arc<Journal>, String);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.record(&self.1);
    }
}
