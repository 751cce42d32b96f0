//! The three services as processes, with a real PostgreSQL and a collector.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lily::prelude::*;
use lily_tests::stores::{Server, Store};
use lily_tests::{Client, Process, Protocol, Served, app, until};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

#[controller]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[controller(group = "collector")]
impl Collector {
    #[post("/v1/traces")]
    async fn traces(&self, body: Bytes) -> Result<Bytes> {
        let resources = ExportTraceServiceRequest::decode(body)?.resource_spans.into_iter();
        self.0
            .lock()
            .unwrap()
            .extend(resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
        Ok(Bytes::new())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_first_service_stops_the_last_ones_postgres_query_and_all_share_a_trace_and_an_id() {
    let (server, spans) =
        (Server::any(Store::Postgres).await, Arc::new(Mutex::new(Vec::<Span>::new())));
    let collector =
        Served::start(Protocol::Http1, app("collector").instance(Arc::clone(&spans))).await;
    let (mut processes, mut next, mut address) =
        (Vec::new(), server.url.clone(), collector.address);
    for (role, key) in [("ledger", "SQLX"), ("reports", "LEDGER"), ("gateway", "REPORTS")] {
        let mut command = Process::command(env!("CARGO_BIN_EXE_chain"));
        command
            .arg(role)
            .env(format!("LILY__{key}__URL"), &next)
            .env("OTEL_METRICS_EXPORTER", "none");
        let mut process = Process::spawn(
            command.env("LILY__OTLP__ENDPOINT", format!("http://{}", collector.address)),
        );
        address = process.address().await;
        next = format!("http://{address}");
        processes.push(process);
    }
    let observer = server.observer().await;
    let running = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT sum%' AND datname = current_database()";
    let is_running = async || !observer.query(running, &[]).await.unwrap().is_empty();
    let stops_within_a_second = async || {
        let began = Instant::now();
        until("the query to stop", async || !is_running().await).await;
        assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
    };

    let mut client = Client::connect(address, Protocol::Http1).await;
    assert_eq!(client.call("GET /report?seconds=0").await.text().await, "The total is 5050.");

    let late = client.begin("GET /report?seconds=60").await;
    until("the query to run", is_running).await;
    let late = late.await;
    let id = late.header("x-request-id").unwrap().to_owned();
    late.problem(504).await;
    stops_within_a_second().await;

    let unwanted = client.begin("GET /report/latest?seconds=60").await;
    until("the query to run", is_running).await;
    drop((unwanted, client));
    stops_within_a_second().await;

    for process in processes.into_iter().rev() {
        process.signal("TERM").await;
        let (status, log) = process.exit().await;
        let has_id = |line: &str| line.contains("duration_us=") && line.contains(&id);
        assert!(status == Some(0) && log.lines().any(has_id), "{log}");
    }
    let spans = spans.lock().unwrap();
    let line_of = |last: &Span| {
        let parent = |span: &&Span| {
            spans
                .iter()
                .find(|it| it.span_id == span.parent_span_id && it.trace_id == span.trace_id)
        };
        std::iter::successors(spans.iter().find(|it| *it == last), parent)
            .map(|it| &*it.name)
            .collect::<Vec<_>>()[1..]
            .join(" < ")
    };
    let queries = spans.iter().filter(|span| span.name.starts_with("SELECT"));
    let mut lines: Vec<_> = queries.clone().map(line_of).collect();
    lines.sort();
    let by_post = "GET /total < GET /total < POST /reports < POST /reports < GET /report";
    let by_get =
        "GET /total < GET /total < GET /reports/latest < GET /reports/latest < GET /report/latest";
    assert_eq!(lines, [by_get, by_post, by_post]);
    assert_eq!(queries.map(|span| &span.trace_id).collect::<BTreeSet<_>>().len(), 3);
}
