//! The route that Prometheus scrapes.

use std::sync::Arc;

use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use lily::integration::{Handler, MountKind, Plugin, register};
use lily::{FromRequest, Needs, Request, Response, Result, Service};
use opentelemetry_sdk::metrics::MeterProviderBuilder;
use prometheus::proto::Metric;
use prometheus::{Registry, TextEncoder};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::Metrics;

register!(Plugin(|builder| {
    let config = builder.config::<PrometheusConfig>()?;
    Ok(match config.path.as_str() {
        "" => builder,
        path => builder
            .operator_handler(crate::support::intern(path), Page { is_public: config.public }),
    })
}));

/// The `[prometheus]` table. Needs the `prometheus` feature.
#[lily::config("prometheus", library)]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PrometheusConfig {
    /// Where the metrics are served, such as `/metrics`: on the admin address if there is one. Empty, the default, serves
    /// none.
    pub path: String,
    /// Whether a scrape skips the app's guards, and is answered under overload too, as a health check is.
    pub public: bool,
}

/// What a scrape reads. It is there only if `prometheus.path` is set.
#[derive(Default)]
pub(super) struct Scrapes(Option<(Registry, Arc<Semaphore>)>);

#[lily::service(library)]
impl Scrapes {
    fn new(config: Arc<PrometheusConfig>) -> Self {
        Self((!config.path.is_empty()).then(|| (Registry::new(), Arc::new(Semaphore::new(1)))))
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn add_to(&self, provider: MeterProviderBuilder) -> Result<MeterProviderBuilder> {
        let Some((registry, _)) = &self.0 else { return Ok(provider) };
        let exporter = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        Ok(provider.with_reader(exporter.scope_info_enabled(false).build()?))
    }
}

struct Page {
    is_public: bool,
}

impl Handler for Page {
    fn name(&self) -> String {
        "the metrics".to_owned()
    }

    fn kind(&self) -> MountKind {
        if self.is_public { MountKind::HealthCheck } else { MountKind::Page { is_public: false } }
    }

    fn declare(needs: &mut Needs) {
        Service::<Metrics>::declare(needs);
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        let metrics = Service::<Metrics>::from_request(request).await?;
        let (registry, turns) =
            metrics.scrapes.0.clone().ok_or("the container's `[prometheus]` has no `path`")?;
        // Thousands of series take milliseconds, so scrapes run beside the workers, and one at a time.
        let turn = request.cancellation().run(turns.acquire_owned()).await??;
        let encode = move || {
            let _turn = turn;
            let mut families = registry.gather();
            // To Prometheus, `_count` is part of a histogram.
            for family in families.iter_mut().filter(|it| it.name() == "db_client_connection_count")
            {
                family.set_name("db_client_connections".to_owned());
            }
            let series = families.iter_mut().flat_map(|family| family.mut_metric().iter_mut());
            series.for_each(rename_wrong_labels);
            TextEncoder::new().encode_to_string(&families)
        };
        let mut response = Response::new(request.tasks().spawn_blocking(encode).await??.into());
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}

/// One label that is not valid, or is Prometheus's own, would make it refuse the whole page.
fn rename_wrong_labels(series: &mut Metric) {
    let mut labels = series.take_label();
    for label in &mut labels {
        let name = label.name();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic())
            || name.contains(':')
            || matches!(name, "le" | "quantile")
        {
            label.set_name(format!("key_{}", name.replace(':', "_")));
        }
    }
    series.set_label(labels);
}
