//! An app's own metrics, on OpenTelemetry's. With Lily's, they go to a collector with the `otlp` feature, and to
//! Prometheus with the `prometheus` feature.

#[cfg(feature = "database")]
mod databases;
mod names;
mod observer;
mod process;
#[cfg(feature = "prometheus")]
mod prometheus;
pub(crate) mod requests;
mod timings;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lily::{CleanupCancellation, Error, Result, ServiceTrait, Settings};
use opentelemetry::metrics::MeterProvider;
pub use opentelemetry::metrics::{Counter, Gauge, Histogram, Meter};
pub use opentelemetry::{self, KeyValue};
use opentelemetry_sdk::metrics::SdkMeterProvider;

use self::names::{Kind, Names};
#[cfg(feature = "otlp")]
pub(crate) use self::observer::Measuring;
#[cfg(feature = "prometheus")]
pub use self::prometheus::PrometheusConfig;
#[cfg(feature = "prometheus")]
use self::prometheus::Scrapes;

/// Makes counters, gauges and histograms. Make each once, in a constructor.
///
/// Each keeps at most 2,000 series. What has other attributes after that is added to one more, which has only the
/// attribute `otel.metric.overflow`. While nothing is exported, recording does nothing.
///
/// ```
/// use lily::metrics::{Counter, KeyValue, Metrics};
/// use lily::prelude::*;
///
/// struct Till {
///     sales: Counter<u64>,
/// }
///
/// #[service]
/// impl Till {
///     fn new(metrics: Arc<Metrics>) -> Result<Self> {
///         Ok(Self { sales: metrics.counter("shop.sales", "Orders that were paid")? })
///     }
///
///     fn sell(&self) {
///         self.sales.add(1, &[KeyValue::new("channel", "web")]);
///     }
/// }
/// ```
pub struct Metrics {
    provider: SdkMeterProvider,
    meter: Meter,
    names: Names,
    /// The container, if it made this, and an app's observer. The last of them to end sends the last metrics.
    users: AtomicUsize,
    #[cfg(feature = "otlp")]
    export: Option<super::otlp::MetricsExport>,
    scrapes: Arc<Scrapes>,
    #[cfg(feature = "database")]
    databases: Option<databases::Export>,
}

/// Without the `prometheus` feature there are none.
#[cfg(not(feature = "prometheus"))]
#[lily::service(library)]
#[derive(Default)]
struct Scrapes;

#[cfg(not(feature = "prometheus"))]
impl Scrapes {
    fn is_on(&self) -> bool {
        false
    }
}

#[lily::service(library)]
impl Metrics {
    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    fn new(settings: Arc<Settings>, scrapes: Arc<Scrapes>) -> Result<Self> {
        let provider = SdkMeterProvider::builder();
        #[cfg(feature = "otlp")]
        let (provider, export) = super::otlp::MetricsExport::add_to(provider, &settings.otlp)?;
        #[cfg(feature = "prometheus")]
        let provider = scrapes.add_to(provider)?;
        let provider = provider.build();
        #[cfg_attr(not(feature = "database"), expect(unused_mut))]
        let mut metrics = Self {
            meter: provider.meter("app"),
            provider,
            names: Names::default(),
            users: 1.into(),
            #[cfg(feature = "otlp")]
            export,
            scrapes,
            #[cfg(feature = "database")]
            databases: None,
        };
        if metrics.is_exported() {
            process::observe(&metrics.own_meter());
            #[cfg(feature = "database")]
            metrics.databases.replace(databases::Export::new(&metrics.own_meter()));
        }
        Ok(metrics)
    }

    /// A number that only grows.
    ///
    /// # Errors
    /// If `name` is not a letter followed by up to 254 letters, digits or `_.-/`, or `description` is empty. If Prometheus
    /// would take it for another metric, or would repeat its suffix.
    pub fn counter(&self, name: &'static str, description: &'static str) -> Result<Counter<u64>> {
        self.names.claim(name, Kind::Counter, description)?;
        Ok(self.meter.u64_counter(name).with_description(description).build())
    }

    /// A number that is set.
    ///
    /// # Errors
    /// As for [`counter`](Self::counter).
    pub fn gauge(&self, name: &'static str, description: &'static str) -> Result<Gauge<f64>> {
        self.names.claim(name, Kind::Gauge, description)?;
        Ok(self.meter.f64_gauge(name).with_description(description).build())
    }

    /// Counts values in buckets with these upper `bounds`.
    ///
    /// # Errors
    /// As for [`counter`](Self::counter), and if the bounds are not finite and rising.
    pub fn histogram(
        &self,
        name: &'static str,
        description: &'static str,
        bounds: &[f64],
    ) -> Result<Histogram<f64>> {
        self.names.claim(name, Kind::Histogram, description)?;
        if !bounds.iter().all(|bound| bound.is_finite()) || !bounds.is_sorted_by(|a, b| a < b) {
            return Err(Error::internal(format!(
                "the bounds of the histogram `{name}` must be finite and rising"
            )));
        }
        Ok(self
            .meter
            .f64_histogram(name)
            .with_description(description)
            .with_boundaries(bounds.to_vec())
            .build())
    }

    /// A histogram of seconds, with the buckets of a request's duration, from 5 ms to 10 s.
    ///
    /// # Errors
    /// As for [`counter`](Self::counter).
    pub fn duration(
        &self,
        name: &'static str,
        description: &'static str,
    ) -> Result<Histogram<f64>> {
        self.names.claim(name, Kind::Duration, description)?;
        let histogram = self.meter.f64_histogram(name).with_description(description).with_unit("s");
        Ok(histogram.with_boundaries(requests::BUCKETS.to_vec()).build())
    }

    /// OpenTelemetry's own meter, for units, for other kinds of instrument, and for a library that takes one. It does not
    /// report a wrong name, and such an instrument records nothing.
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    fn own_meter(&self) -> Meter {
        self.provider.meter("lily")
    }

    fn is_exported(&self) -> bool {
        #[cfg(feature = "otlp")]
        if self.export.is_some() {
            return true;
        }
        self.scrapes.is_on()
    }

    /// Ends one user's part. For the last, this gives the work that sends the last metrics, which blocks.
    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    fn leave(&self, limit: Duration) -> Option<impl FnOnce() + Send + use<>> {
        if self.users.fetch_sub(1, Ordering::AcqRel) > 1 {
            return None;
        }
        #[cfg(feature = "otlp")]
        let export = self.export.clone().zip(Some(self.provider.clone()));
        Some(move || {
            #[cfg(feature = "otlp")]
            export.into_iter().for_each(|(export, provider)| export.close(provider, limit));
        })
    }

    /// Sends what there is so far, for a user that is not the last. It blocks.
    #[cfg(feature = "otlp")]
    fn flush(&self, limit: Duration) {
        self.export.iter().for_each(|export| export.flush(self.provider.clone(), limit));
    }

    fn stop_measuring_databases(&self) {
        #[cfg(feature = "database")]
        self.databases.iter().for_each(databases::Export::close);
    }
}

impl ServiceTrait for Metrics {
    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        if let Some(close) = self.leave(cleanup.remaining().map_or(Duration::MAX, |left| left / 2))
        {
            tokio::task::spawn_blocking(close).await?;
            self.stop_measuring_databases();
        }
        Ok(())
    }
}

crate::support::opaque_debug!(Metrics);
