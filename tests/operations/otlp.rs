use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use lily::prelude::*;
use lily_tests::{Process, Protocol, Raw, Served, app, request, until};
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
    #[init]
    refusals: AtomicUsize,
}

#[controller]
struct Collector(Arc<Received>);

#[controller(group = "collector")]
impl Collector {
    #[post("/traces-only/v1/traces")]
    async fn only_traces(&self, body: Bytes) -> Result<Bytes> {
        self.traces(body).await
    }

    #[post("/traces-only/v1/metrics")]
    async fn no_metrics(&self) -> Result<()> {
        self.0.refusals.fetch_add(1, Relaxed);
        Err(Error::not_found("Only traces."))
    }

    #[post("/v1/traces")]
    async fn traces(&self, body: Bytes) -> Result<Bytes> {
        let resources = ExportTraceServiceRequest::decode(body)?.resource_spans.into_iter();
        let scopes = resources.flat_map(|resource| resource.scope_spans);
        self.0.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Bytes::new())
    }

    #[post("/v1/metrics")]
    async fn metrics(&self, body: Bytes) -> Result<Bytes> {
        let resources = ExportMetricsServiceRequest::decode(body)?.resource_metrics.into_iter();
        let scopes = resources.flat_map(|resource| resource.scope_metrics);
        self.0.metrics.lock().unwrap().extend(scopes.flat_map(|scope| scope.metrics));
        Ok(Bytes::new())
    }
}

async fn collector() -> (Served, Arc<Received>, String) {
    let builder = app("collector").middleware_value(Compression::new());
    let served = Served::start(Protocol::Http1, builder).await;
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

    fn count(&self, name: &str) -> usize {
        self.spans.lock().unwrap().iter().filter(|span| span.name == name).count()
    }

    fn has_metric(&self, name: &str) -> bool {
        self.metrics.lock().unwrap().iter().any(|metric| metric.name == name)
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
    let is_told = log.contains("did not reach the collector") || log.contains("cannot export");
    assert!(status == Some(0) && is_told && !log.contains("hush"), "{log}");
}

const NOTE: &str = "GET /notes/{id}";
const DURATION: &str = "http.server.request.duration";

/// Stops the program, and gives its warnings.
async fn warnings(process: Process) -> Vec<String> {
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert_eq!(status, Some(0), "{log}");
    log.lines().filter(|line| line.contains(" WARN ")).map(str::to_owned).collect()
}

#[tokio::test]
async fn the_standard_variables_hold_unless_a_setting_says_otherwise() {
    // `@` is the collector. Of the two requests, one has a caller that samples.
    let own = "OTLP__ENDPOINT=@";
    let mut wrong = Vec::new();
    for (endpoint, variables, spans, has_metrics, warning) in [
        (own, "OTEL_SDK_DISABLED=TRUE", 0, false, None),
        (own, "OTEL_SDK_DISABLED=false OTEL_TRACES_SAMPLER=", 2, true, None),
        (own, "OTEL_TRACES_EXPORTER=none", 0, true, None),
        (own, "OTEL_METRICS_EXPORTER=none OTEL_TRACES_EXPORTER=otlp", 2, false, None),
        (own, "OTEL_METRICS_EXPORTER=prometheus", 2, false, Some("OTEL_METRICS_EXPORTER")),
        (own, "OTEL_TRACES_SAMPLER=always_off", 0, true, None),
        (own, "OTEL_TRACES_SAMPLER=parentbased_always_off", 1, true, None),
        (own, "OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=0", 0, true, None),
        (own, "OTEL_TRACES_SAMPLER=always_off OTLP__SAMPLE_RATIO=1", 2, true, None),
        (own, "OTEL_TRACES_SAMPLER=xray", 2, true, Some("OTEL_TRACES_SAMPLER")),
        (own, "OTEL_EXPORTER_OTLP_COMPRESSION=gzip", 2, true, None),
        (own, "OTEL_EXPORTER_OTLP_COMPRESSION=none", 2, true, None),
        (own, "OTEL_EXPORTER_OTLP_ENDPOINT=@elsewhere", 2, true, None),
        (own, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", 2, true, None),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=@", "", 2, true, None),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=@v1/traces", "", 2, false, None),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=@v1/metrics", "", 0, true, None),
        (
            "OTEL_EXPORTER_OTLP_ENDPOINT=@",
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
            0,
            false,
            Some("_PROTOCOL"),
        ),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=no-url", "", 0, false, Some("_ENDPOINT")),
    ] {
        let (_collector, received, address) = collector().await;
        let row = format!("{endpoint} {variables}").replace('@', &address);
        let pairs: Vec<_> = row.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        let (process, mut client) = observed(&[], &pairs).await;
        client.call("GET /notes/1").await.text().await;
        let parent = format!("00-{TRACE}-{CALLER}-01");
        client.get_with("/notes/2", "traceparent", &parent).await.text().await;
        let warnings = warnings(process).await;
        let got = (received.count(NOTE), received.has_metric(DURATION), warnings.len());
        if got != (spans, has_metrics, warning.iter().len())
            || warning.is_some_and(|name| !warnings[0].contains(name))
        {
            wrong.push(format!("{row}: {got:?} {warnings:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn the_standard_variables_set_the_interval_and_the_timeout() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let variables = [
        ("OTLP__ENDPOINT", &*endpoint),
        ("OTEL_METRIC_EXPORT_INTERVAL", "10"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10"),
    ];
    let (mut process, mut client) = observed(&[], &variables).await;
    let began = Instant::now();
    client.call("GET /notes/1").await;
    process.expect("cannot export").await;
    assert!(began.elapsed() < Duration::from_secs(8), "{:?}", began.elapsed());
}

#[tokio::test]
async fn spans_that_find_the_queue_full_are_counted_in_the_log() {
    let (_collector, received, endpoint) = collector().await;
    let variables = [("OTLP__ENDPOINT", &*endpoint), ("OTEL_BSP_MAX_QUEUE_SIZE", "4")];
    let (process, mut client) = observed(&[], &variables).await;
    client.call("GET /spans").await;
    let warnings = warnings(process).await;
    let counts =
        warnings.iter().filter_map(|line| line.split_once("dropped=")?.1.parse::<usize>().ok());
    let (dropped, sent) = (counts.sum::<usize>(), received.count("one of many"));
    assert!(dropped > 0 && dropped + sent >= 1000, "{sent} were sent; {warnings:?}");
}

#[tokio::test]
async fn callers_cannot_force_sampling_without_limit() {
    // The second sampler goes by the trace's id, which the caller chooses too.
    for sampler in ["parentbased_traceidratio", "traceidratio"] {
        let (_collector, received, endpoint) = collector().await;
        let variables = [
            ("OTLP__ENDPOINT", &*endpoint),
            ("OTEL_TRACES_SAMPLER", sampler),
            ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
            ("LOG__FILTER", "info,observed=off"),
        ];
        let (process, mut client) = observed(&[], &variables).await;
        let began = Instant::now();
        for trace in 1..=500 {
            let parent = format!("00-{trace:032x}-{CALLER}-01");
            client.get_with("/notes/1", "traceparent", &parent).await.text().await;
        }
        let most = 50 + 5 + 10 * (began.elapsed().as_secs() as usize + 1);
        let warnings = warnings(process).await;
        assert!((50..=most).contains(&received.count(NOTE)), "{}", received.count(NOTE));
        assert!(warnings[0].contains("`otlp.extra_traces`"), "{warnings:?}");
    }
}

#[tokio::test]
async fn a_caller_that_samples_the_same_share_is_always_followed() {
    let (_collector, received, endpoint) = collector().await;
    let settings = [
        ("OTLP__ENDPOINT", &*endpoint),
        ("OTLP__SAMPLE_RATIO", "0.5"),
        ("LOG__FILTER", "info,observed=off"),
    ];
    let (process, mut client) = observed(&[], &settings).await;
    for trace in 1..=400 {
        let parent = format!("00-{trace:032x}-{CALLER}-0{}", trace % 2);
        client.get_with("/notes/1", "traceparent", &parent).await.text().await;
    }
    assert_eq!((warnings(process).await, received.count(NOTE)), (vec![], 200));
}

#[tokio::test]
async fn a_collector_for_traces_alone_costs_one_line() {
    let (_collector, received, endpoint) = collector().await;
    let settings = [
        ("OTLP__ENDPOINT", &*format!("{endpoint}traces-only")),
        ("OTLP__INTERVAL", "10ms"),
        ("OTEL_BSP_SCHEDULE_DELAY", "10"),
    ];
    let (process, mut client) = observed(&[], &settings).await;
    for round in 1..=3 {
        client.call("GET /notes/1").await.text().await;
        until("the span", async || received.count(NOTE) == round).await;
        let before = received.refusals.load(Relaxed);
        until("more metrics", async || received.refusals.load(Relaxed) > before).await;
    }
    let warnings = warnings(process).await;
    assert!(matches!(&warnings[..], [line] if line.contains("metrics")), "{warnings:#?}");
}

#[tokio::test]
async fn a_second_apps_spans_are_exported_and_the_log_says_where() {
    for (mode, lines) in [("after-another-app", 0), ("beside-another-app", 1)] {
        let (_collector, received, endpoint) = collector().await;
        let (process, mut client) = observed(&[mode], &[("OTLP__ENDPOINT", &endpoint)]).await;
        client.call("GET /notes/1").await.text().await;
        process.signal("TERM").await;
        let (_, log) = process.exit().await;
        assert!(!log.contains("only metrics"), "{log}");
        assert_eq!(log.matches("another app").count(), lines, "{log}");
        assert_eq!(received.count(NOTE), 1, "{mode}");
    }
}

#[tokio::test]
async fn a_websocket_that_its_handler_ends_is_not_counted_as_cancelled() {
    let (_collector, received, endpoint) = collector().await;
    let mut command = Process::command(env!("CARGO_BIN_EXE_observed"));
    let mut process = Process::spawn(command.env("LILY__OTLP__ENDPOINT", endpoint));
    let io = Raw::connect(process.address().await, Protocol::Http1).await.into_io();
    let (mut socket, _) = tokio_tungstenite::client_async("ws://a/socket", io).await.unwrap();
    while futures_util::StreamExt::next(&mut socket).await.is_some() {}
    drop(socket);
    warnings(process).await;
    assert!(received.has_metric(DURATION) && !received.has_metric("lily.requests.cancelled"));
}

#[cfg(feature = "stores")]
#[tokio::test]
#[ignore = "needs the three servers' programs"]
async fn own_server_each_store_exports_spans_without_values_and_the_use_of_its_pool() {
    use lily_tests::stores::{Server, Store};

    let (_collector, received, endpoint) = collector().await;
    let start = |store| Server::own(store, false);
    let servers = tokio::join!(start(Store::Postgres), start(Store::Redis), start(Store::Mongo));
    let settings = [
        ("OTLP__ENDPOINT", &*endpoint),
        ("OTLP__INTERVAL", "100ms"),
        ("POSTGRES__URL", &servers.0.url),
        ("REDIS__URL", &servers.1.url),
        ("MONGODB__URL", &servers.2.url),
    ];
    let (process, mut client) = observed(&["stores"], &settings).await;
    assert_eq!(client.call("GET /stores").await.status(), 204);
    received.metrics.lock().unwrap().clear();
    until("an export", async || received.has_metric("http.server.request.duration")).await;
    received.metrics.lock().unwrap().clear();
    until("another", async || received.has_metric("db.client.connection.count")).await;
    let states = received.series("db.client.connection.count").join("\n");
    for (server, state) in [(&servers.0, "/postgres"), (&servers.1, "/0"), (&servers.2, "/lily")] {
        assert!(
            states.contains(&format!("localhost:{}{state} db.client", server.port())),
            "{states}"
        );
    }
    assert!(
        received.series("db.client.connection.max").iter().any(|it| it.ends_with("postgres 16"))
    );
    assert_eq!(received.series("db.client.connection.wait_time").len(), 2);
    assert_eq!(received.series("db.client.operation.duration").len(), 4);
    process.signal("TERM").await;
    process.exit().await;

    let request = received.span("GET /stores");
    for (name, attributes) in [
        ("SELECT postgres", "db.query.text=SELECT $1::text, ?, ?, ?, ? db.system.name=postgresql"),
        (
            "VALUES postgres",
            "db.response.status_code=22012 db.system.name=postgresql error.type=22012",
        ),
        (
            "SETEX",
            "db.namespace=0 db.operation.name=SETEX db.system.name=redis server.address=localhost",
        ),
        ("insert notes", "db.collection.name=notes db.namespace=lily db.operation.name=insert"),
    ] {
        let (span, found) = (received.span(name), pairs(&received.span(name).attributes));
        assert_eq!((span.kind(), &span.parent_span_id), (span::SpanKind::Client, &request.span_id));
        let values = found.split(" server.port").next().unwrap();
        assert!(found.contains(attributes) && !values.contains("4711"), "{found}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apps_own_metrics_reach_the_collector_with_lilys() {
    let (_collector, received, endpoint) = collector().await;
    let builder = crate::metrics::shop().settings(|settings| settings.otlp.endpoint = endpoint);
    let served = Served::start(Protocol::Http1, builder).await;
    assert_eq!(served.fetch("POST /web").await.0, 204);
    served.stop().await;
    assert_eq!(received.series("shop.sales").len(), 1);
    assert!(
        ["http.server.request.duration", "tokio.tasks.alive"]
            .iter()
            .all(|name| received.has_metric(name))
    );
}
