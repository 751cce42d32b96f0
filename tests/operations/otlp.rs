use std::sync::Mutex;
use std::time::{Duration, Instant};

use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{Metric, metric, number_data_point};
use opentelemetry_proto::tonic::trace::v1::{Span, span, status};
use prost::Message as _;

use crate::observed;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

#[service(group = "collector")]
struct Received {
    #[init]
    spans: Mutex<Vec<Span>>,
    #[init]
    metrics: Mutex<Vec<Metric>>,
}

#[controller]
struct Collector(Arc<Received>);

#[controller("/v1", group = "collector")]
impl Collector {
    #[post("/traces")]
    async fn traces(&self, body: Bytes) -> Result<Bytes> {
        let resources = ExportTraceServiceRequest::decode(body)?.resource_spans.into_iter();
        let scopes = resources.flat_map(|resource| resource.scope_spans);
        self.0.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Bytes::new())
    }

    #[post("/metrics")]
    async fn metrics(&self, body: Bytes) -> Result<Bytes> {
        let resources = ExportMetricsServiceRequest::decode(body)?.resource_metrics.into_iter();
        let scopes = resources.flat_map(|resource| resource.scope_metrics);
        self.0.metrics.lock().unwrap().extend(scopes.flat_map(|scope| scope.metrics));
        Ok(Bytes::new())
    }
}

async fn collector() -> (Served, Arc<Received>, String) {
    let served = Served::start(Protocol::Http1, app("collector")).await;
    let (received, endpoint) =
        (served.container().get().unwrap(), format!("http://{}/", served.address));
    (served, received, endpoint)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As `key=value`, in order.
fn pairs(attributes: &[KeyValue]) -> String {
    let pair = |KeyValue { key, value, .. }: &KeyValue| match value.clone().unwrap().value.unwrap()
    {
        any_value::Value::StringValue(text) => format!("{key}={text}"),
        any_value::Value::IntValue(number) => format!("{key}={number}"),
        other => format!("{key}={other:?}"),
    };
    let mut pairs: Vec<_> = attributes.iter().map(pair).collect();
    pairs.sort();
    pairs.join(" ")
}

impl Received {
    fn span(&self, name: &str) -> Span {
        let spans = self.spans.lock().unwrap();
        let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
        spans
            .iter()
            .find(|span| span.name == name)
            .unwrap_or_else(|| panic!("no {name} in {names:?}"))
            .clone()
    }

    /// Each series of a metric, as its attributes and its count.
    fn series(&self, name: &str) -> Vec<String> {
        let metrics = self.metrics.lock().unwrap();
        let mut series: Vec<_> =
            match metrics.iter().find(|metric| metric.name == name).unwrap().data.as_ref() {
                Some(metric::Data::Histogram(data)) => data
                    .data_points
                    .iter()
                    .map(|point| format!("{} {}", pairs(&point.attributes), point.count))
                    .collect(),
                Some(metric::Data::Sum(data)) => (data.data_points.iter())
                    .filter_map(|point| match point.value? {
                        number_data_point::Value::AsInt(count @ 1..) => {
                            Some(format!("{} {count}", pairs(&point.attributes)))
                        }
                        _ => None,
                    })
                    .collect(),
                other => panic!("{other:?}"),
            };
        series.sort();
        series
    }
}

#[tokio::test]
async fn a_request_cut_by_shutdown_is_exported_with_its_hook_and_disposal_before_the_exit() {
    let (_collector, received, endpoint) = collector().await;
    let (mut process, mut client) =
        observed(&[], &[("OTLP__ENDPOINT", &endpoint), ("SHUTDOWN__TIMEOUT", "3s")]).await;
    let head = request("GET /stuck").header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    let reply = client.start(head, "").await;
    process.expect(": stuck").await;
    process.signal("TERM").await;
    assert_eq!(reply.await.unwrap().status(), 503);
    process.exit().await;

    let request = received.span("GET /stuck");
    assert_eq!([hex(&request.trace_id), hex(&request.parent_span_id)], [TRACE, CALLER]);
    assert_eq!(request.kind(), span::SpanKind::Server);
    assert_eq!(request.status.as_ref().unwrap().code(), status::StatusCode::Error);
    assert!(
        pairs(&request.attributes)
            .contains("status_code=503 http.route=/stuck lily.cancel.reason=shutdown")
    );
    let [hook, disposal] = ["the termination hook of Audit on GET /stuck", "the dispose of Lease"]
        .map(|name| received.span(name));
    for step in [&hook, &disposal] {
        assert_eq!((&step.trace_id, &step.parent_span_id), (&request.trace_id, &request.span_id));
    }
    assert!(hook.end_time_unix_nano <= disposal.start_time_unix_nano);
    assert_eq!(disposal.status.unwrap().code(), status::StatusCode::Error);
    assert_eq!(
        received.span("the dispose of Pool").parent_span_id,
        received.span("shutdown").span_id
    );

    assert_eq!(
        received.series("lily.requests.cancelled"),
        ["http.route=/stuck lily.cancel.reason=shutdown 1"]
    );
    assert_eq!(received.series("lily.cleanup.failures"), ["lily.cleanup.outcome=failed 1"]);
}

#[tokio::test]
async fn the_trace_goes_on_outward_and_metrics_are_labelled_by_template() {
    let (_collector, received, endpoint) = collector().await;
    let (process, mut client) = observed(
        &[],
        &[
            ("OTLP__ENDPOINT", &endpoint),
            ("OTLP__SAMPLE_RATIO", "0"),
            ("LOG__FILTER", "info,observed=debug"),
        ],
    )
    .await;
    let onward = client
        .get_with("/notes/1?key=hush", "traceparent", &format!("00-{TRACE}-{CALLER}-01"))
        .await
        .text()
        .await;
    assert!(client.get_with("/notes/2", "traceparent", "junk").await.text().await.ends_with("-00"));
    for line in ["BREW /a", "SING /b", "GET /health/live"] {
        client.call(line).await.text().await;
    }
    process.signal("TERM").await;
    assert!(process.exit().await.1.contains("only for the console"));

    assert_eq!(onward, format!("00-{TRACE}-{}-01", hex(&received.span("onward").span_id)));
    assert_eq!(received.spans.lock().unwrap().len(), 2, "only the caller's trace is sampled");
    let rest = "network.protocol.version=1.1 url.scheme=http";
    let note = "http.request.method=GET http.response.status_code=200 http.route=/notes/{id}";
    assert_eq!(
        pairs(&received.span("GET /notes/{id}").attributes),
        format!(
            "client.address=127.0.0.1 {note} network.protocol.version=1.1 url.path=/notes/1 url.scheme=http"
        )
    );
    assert_eq!(
        received.series("http.server.request.duration"),
        [
            format!("{note} {rest} 2"),
            format!("http.request.method=_OTHER http.response.status_code=404 {rest} 2")
        ]
    );
}

#[tokio::test]
async fn a_collector_that_never_answers_stalls_neither_requests_nor_the_exit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://me:hush@{}", silent.local_addr().unwrap());
    let settings = [
        ("OTLP__ENDPOINT", &*endpoint),
        ("OTLP__INTERVAL", "10ms"),
        ("LOG__FILTER", "info,observed=off"),
    ];
    let (process, mut client) = observed(&[], &settings).await;
    for _ in 0..1500 {
        assert_eq!(client.call("GET /notes/1").await.text().await.len(), 55);
    }
    let began = Instant::now();
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert!(began.elapsed() < Duration::from_secs(3), "{:?}", began.elapsed());
    assert!(
        status == Some(0) && log.contains("did not reach the collector") && !log.contains("hush"),
        "{log}"
    );
}
