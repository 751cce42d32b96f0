//! The built service against real servers. `tests/run` in the repository's root provides them.

mod load;
mod openapi;
mod prometheus;
mod stack;

use std::sync::Arc;
use std::time::Duration;

use lily_tests::stores::free_port;
use lily_tests::{Process, until};
use tokio::process::Command;

use self::load::Load;
use self::stack::{Stack, status_of};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs"]
async fn no_order_is_lost_doubled_halved_or_leaked_through_faults() {
    let mut stack = Stack::start().await;
    let (port, settings) =
        (free_port(), [("REQUEST__TIMEOUT", "700ms"), ("POSTGRES__POOL_SIZE", "4")]);
    let mut replica = stack.replica(port, &settings).await;
    let load = Load::start(port, true).await;
    for round in 0..3 {
        load.progress(40).await;
        // Orders stall half-way, until their deadlines.
        let observer = stack.postgres.observer().await;
        observer.batch_execute("BEGIN; LOCK order_lines").await.unwrap();
        load.failures_with("504", 4).await;
        observer.batch_execute("COMMIT").await.unwrap();

        load.progress(40).await;
        replica.signal("TERM").await;
        let (status, log) = replica.exit().await;
        assert_eq!(status, Some(0), "round {round}: {log}");
        replica = stack.replica(port, &settings).await;

        load.progress(40).await;
        stack.postgres.stop();
        stack.postgres.start().await;
    }
    load.progress(40).await;
    let failures = load.stop_and_check(&stack).await;
    println!("failed attempts: {failures:?}");
    assert!(failures.keys().all(|kind| ["500", "503", "504", "broken"].contains(&kind.as_str())));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs, and HAProxy"]
async fn twenty_rolling_restarts_behind_haproxy_fail_no_request() {
    let stack = Stack::start().await;
    let (front, ports, settings) =
        (free_port(), [free_port(), free_port()], [("SHUTDOWN__DELAY", "1s")]);
    let mut replicas =
        vec![stack.replica(ports[0], &settings).await, stack.replica(ports[1], &settings).await];
    let mut haproxy = Command::new("haproxy");
    haproxy.args(["-db", "-f", "deploy/haproxy.cfg"]);
    for (name, port) in [("FRONT", front), ("FIRST", ports[0]), ("SECOND", ports[1])] {
        haproxy.env(name, format!("127.0.0.1:{port}"));
    }
    let mut haproxy = Process::spawn(&mut haproxy);
    until("HAProxy", async || status_of(front, "GET /health/ready").await == Some(200)).await;

    let load: Arc<Load> = Load::start(front, false).await;
    for round in 0..20 {
        load.progress(20).await;
        let replica = replicas.remove(0);
        replica.signal("TERM").await;
        let (status, log) = replica.exit().await;
        assert_eq!(status, Some(0), "round {round}: {log}");
        replicas.push(stack.replica(ports[round % 2], &settings).await);
        haproxy.expect("is UP").await;
    }
    assert_eq!(load.stop_and_check(&stack).await, [].into());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs"]
async fn the_production_profile_keeps_health_and_the_document_on_the_admin_port() {
    let (stack, port, admin) = (Stack::start().await, free_port(), free_port());
    let mut command = stack.command();
    command.env("LILY_PROFILE", "production");
    command.env("LILY__SERVER__ADDRESS", format!("127.0.0.1:{port}"));
    command.env("LILY__SERVER__ADMIN_ADDRESS", format!("127.0.0.1:{admin}"));
    let mut replica = Process::spawn(&mut command);
    assert!(replica.expect("listening on").await.starts_with('{'));
    for line in ["GET /health/ready", "GET /docs"] {
        assert_eq!(
            (status_of(admin, line).await, status_of(port, line).await),
            (Some(200), Some(404))
        );
    }
    assert_eq!(
        (status_of(admin, "GET /orders").await, status_of(port, "GET /orders").await),
        (Some(404), Some(401))
    );
}

#[test]
fn the_manifest_gives_shutdown_the_time_that_it_needs() {
    let manifest = include_str!("../../deploy/kubernetes.yaml");
    let number = |text: &str, path: &[&str]| {
        let rest = path.iter().fold(text, |rest, key| rest.split_once(key).unwrap().1);
        let digits = rest.trim_start_matches([':', ' ', '"']).split(|c: char| !c.is_ascii_digit());
        digits.into_iter().next().unwrap().parse::<u32>().unwrap()
    };
    let seconds = |text, path| Duration::from_secs(number(text, path).into());
    let profile = include_str!("../../lily.production.toml");
    let (delay, timeout) = (seconds(profile, &["delay ="]), seconds(profile, &["timeout ="]));
    let noticed_after = seconds(manifest, &["readinessProbe", "periodSeconds"])
        * number(manifest, &["readinessProbe", "failureThreshold"]);
    assert!(delay > noticed_after);
    assert!((timeout - delay) / 2 > seconds(include_str!("../../lily.toml"), &["timeout ="]));
    assert!(seconds(manifest, &["terminationGracePeriodSeconds"]) > timeout);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the three servers' programs"]
async fn a_database_of_the_first_release_opens_whole() {
    let (stack, port) = (Stack::after(include_str!("released.sql")).await, free_port());
    let _replica = stack.replica(port, &[]).await;
    let token = format!("Bearer {}", stack::sign_in(port, "acme").await);
    let mut client = stack::connect(port).await.unwrap();
    let order = client.get_with("/orders/1", "authorization", &token).await.json().await;
    assert_eq!(order["lines"], serde_json::json!([{ "sku": "TEA", "quantity": 3 }]));

    let count = "SELECT (SELECT count(*) FROM _sqlx_migrations), count(*) FROM pg_indexes WHERE tablename IN ('orders', 'events')";
    let row = stack.postgres.observer().await.query_one(count, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (2_i64, 5_i64), "no index is made twice");
}
