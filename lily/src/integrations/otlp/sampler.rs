//! Sampling that a caller can steer, but not raise without limit.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use lily::OtlpSettings;
use opentelemetry::trace::{Link, SpanKind, TraceContextExt, TraceId};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, SamplingResult, ShouldSample};

use super::losses::Losses;
use super::variables::Sampling;
use crate::support::sync::lock;

/// For how many seconds unused credit is saved up.
const BURST_SECONDS: f64 = 5.0;

/// Any client can set the sampled flag, or choose a trace id that a ratio keeps. So a caller's trace is kept
/// only against credit. Each request with a caller earns `sample_ratio`, which pays for a caller that samples
/// the same share, and each second earns `extra_traces`.
#[derive(Clone, Debug)]
pub(super) struct Limited {
    sampler: Sampler,
    ratio: f64,
    per_second: f64,
    /// The credit, and when it was last brought up to date.
    credit: Arc<Mutex<(f64, Instant)>>,
    losses: Arc<Losses>,
}

impl Limited {
    pub(super) fn new(
        settings: &OtlpSettings,
        standard: Option<Sampling>,
        losses: Arc<Losses>,
    ) -> Self {
        let (ratio, per_second) = (settings.sample_ratio, settings.extra_traces as f64);
        // Another ratio than the variable's is a setting of Lily's, which replaces that sampler.
        let ignores_caller = standard.is_some_and(|it| it.ratio == ratio && !it.follows_caller);
        let root = Sampler::TraceIdRatioBased(ratio);
        let sampler = if ignores_caller { root } else { Sampler::ParentBased(Box::new(root)) };
        let credit = Arc::new(Mutex::new((per_second * BURST_SECONDS, Instant::now())));
        Self { sampler, ratio, per_second, credit, losses }
    }

    /// Credits one request, and tells whether `cost` could be paid.
    fn pay(&self, cost: f64) -> bool {
        let (credit, updated) = &mut *lock(&self.credit);
        let now = Instant::now();
        let earned = self.ratio + (now - *updated).as_secs_f64() * self.per_second;
        (*credit, *updated) = ((*credit + earned).min(self.per_second * BURST_SECONDS), now);
        let is_covered = *credit >= cost;
        if is_covered {
            *credit -= cost;
        }
        is_covered
    }
}

impl ShouldSample for Limited {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let mut result = self.sampler.should_sample(parent, trace, name, kind, attributes, links);
        let Some(parent) = parent.filter(|_| self.ratio < 1.0).map(|parent| parent.span()) else {
            return result;
        };
        let parent = parent.span_context();
        if parent.is_remote() {
            let is_sampled = result.decision == SamplingDecision::RecordAndSample;
            if !self.pay(is_sampled.into()) {
                self.losses.declined.fetch_add(1, Ordering::Relaxed);
                result.decision = SamplingDecision::Drop;
            }
        } else if parent.is_valid() && !parent.is_sampled() {
            // A sampler that goes by the id alone would keep the spans below a declined request.
            result.decision = SamplingDecision::Drop;
        }
        result
    }
}
