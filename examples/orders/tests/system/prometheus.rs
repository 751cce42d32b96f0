//! The service's metrics and its dashboard, before a real Prometheus.

use std::process::Stdio;

use lily_tests::stores::free_port;
use lily_tests::{request, until};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::stack::{Stack, TENANTS, connect, sign_in, status_of};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs, and Prometheus"]
async fn prometheus_scrapes_the_service_and_each_query_of_the_dashboard_has_data() {
    let (stack, port, own_port, folder) =
        (Stack::start().await, free_port(), free_port(), tempfile::tempdir().unwrap());
    let settings = [
        ("PROMETHEUS__PATH", "/metrics"),
        ("PROMETHEUS__PUBLIC", "true"),
        ("REQUEST__ACCEPT_DEADLINE", "true"),
    ];
    let _replica = stack.replica(port, &settings).await;
    let config = format!(
        "scrape_configs: [{{job_name: orders, scrape_interval: 250ms, static_configs: [{{targets: ['127.0.0.1:{port}']}}]}}]"
    );
    std::fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address=127.0.0.1:{own_port}"),
    ]);
    let _prometheus =
        prometheus.current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    let (mut client, token) =
        (connect(port).await.unwrap(), format!("Bearer {}", sign_in(port, TENANTS[0]).await));
    let head = |line| {
        request(line).header("authorization", &token).header("content-type", "application/json")
    };
    let order = r#"{"lines":[{"sku":"TEA-1","quantity":2}]}"#;
    assert_eq!(
        client
            .send(head("POST /orders").header("idempotency-key", "first"), order)
            .await
            .json()
            .await["id"],
        1
    );
    let mut make_traffic = async || {
        client.send(head("GET /orders/1"), "").await.text().await;
        client.send(head("GET /orders").header("x-request-timeout-ms", "0"), "").await.text().await;
    };
    until("Prometheus to start", async || status_of(own_port, "GET /-/ready").await == Some(200))
        .await;

    let dashboard: Value =
        serde_json::from_str(include_str!("../../deploy/dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut api = connect(own_port).await.unwrap();
    for target in targets {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$job", "orders")
            .replace("$__rate_interval", "1m");
        let form: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let has_data = async || {
            make_traffic().await;
            let head = request("POST /api/v1/query")
                .header("content-type", "application/x-www-form-urlencoded");
            let answer = api.send(head, format!("query={form}")).await.json().await;
            answer["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN")
        };
        until(&query, has_data).await;
    }

    let page = connect(port).await.unwrap().call("GET /metrics").await.text().await;
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).await.unwrap();
    assert!(promtool.wait().await.unwrap().success());
}
