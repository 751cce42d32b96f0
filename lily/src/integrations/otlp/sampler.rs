//! Trace sampling that can follow a calling service's decision, with a limit on how many traces callers can force.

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

/// A sampler with a token bucket for requests that have a remote parent. Any client can set the sampled flag, or choose
/// a trace id that a ratio sampler keeps, so keeping such a trace costs one credit. Each such request earns
/// `sample_ratio` credits, which covers a caller that samples the same share, and each second earns `extra_traces`.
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
        // If the ratio differs from that of `OTEL_TRACES_SAMPLER`, `[otlp]` has set it, and overrides that sampler.
        let ignores_caller = standard.is_some_and(|it| it.ratio == ratio && !it.follows_caller);
        let root = Sampler::TraceIdRatioBased(ratio);
        let sampler = if ignores_caller { root } else { Sampler::ParentBased(Box::new(root)) };
        let credit = Arc::new(Mutex::new((per_second * BURST_SECONDS, Instant::now())));
        Self { sampler, ratio, per_second, credit, losses }
    }

    /// Adds the credit for one request and for the elapsed time, then deducts `cost` if possible. Returns whether it
    /// did.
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
            // Drop the children of an unsampled span, which a sampler that looks only at the trace id would keep.
            result.decision = SamplingDecision::Drop;
        }
        result
    }
}
