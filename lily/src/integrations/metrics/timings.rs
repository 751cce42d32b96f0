//! A histogram of durations that every request records into.
//!
//! OpenTelemetry keeps each series behind a lock that all threads share. So each thread collects its own samples, and
//! hands them over in batches, and before each export.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hashlink::LruCache;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundHistogram, Histogram, Meter};
use thread_local::ThreadLocal;

use crate::support::sync::lock;

const BATCH: usize = 256;
/// The series that one thread remembers.
const MOST_SERIES: usize = 512;

type Batches = Mutex<LruCache<Box<[KeyValue]>, Batch>>;

pub(super) struct Timings {
    histogram: Histogram<f64>,
    threads: Arc<ThreadLocal<Batches>>,
}

struct Batch {
    series: BoundHistogram<f64>,
    seconds: Vec<f64>,
}

impl Timings {
    pub(super) fn new(
        meter: &Meter,
        name: &'static str,
        description: &'static str,
        buckets: &[f64],
    ) -> Self {
        let threads = Arc::<ThreadLocal<Batches>>::default();
        let watched = Arc::downgrade(&threads);
        // An export runs the callbacks before it reads the histograms. This gauge observes nothing, so it is never sent.
        let before_export = meter.u64_observable_gauge("lily.batches").with_callback(move |_| {
            for batches in watched.upgrade().as_deref().into_iter().flatten() {
                // Dropping a batch hands it over, and lets a delta export forget a series that is idle.
                lock(batches).clear();
            }
        });
        before_export.build();
        let histogram = meter.f64_histogram(name).with_description(description).with_unit("s");
        Self { histogram: histogram.with_boundaries(buckets.to_vec()).build(), threads }
    }

    pub(super) fn record(&self, time: Duration, attributes: &[KeyValue]) {
        let mut batches = lock(self.threads.get_or(|| Mutex::new(LruCache::new(MOST_SERIES))));
        if let Some(batch) = batches.get_mut(attributes) {
            batch.seconds.push(time.as_secs_f64());
            if batch.seconds.len() == BATCH {
                batch.hand_over();
            }
        } else {
            let (series, seconds) = (self.histogram.bind(attributes), vec![time.as_secs_f64()]);
            batches.insert(attributes.into(), Batch { series, seconds });
        }
    }
}

impl Batch {
    fn hand_over(&mut self) {
        self.seconds.drain(..).for_each(|seconds| self.series.record(seconds));
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.hand_over();
    }
}
