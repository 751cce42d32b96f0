use std::time::{Duration, Instant};

use lily_tests::{eventually, request};
use serde_json::{Value, json};

use crate::observed;

const ALL_ON: [(&str, &str); 3] =
    [("LOG__FORMAT", "JSON"), ("LOG__ACCESS", "true"), ("LOG__REQUEST_ID", "True")];

#[tokio::test]
async fn each_json_line_of_a_request_carries_its_id_and_no_credential() {
    let (process, mut client) =
        observed(&[], &[&ALL_ON[..], &[("LOG__FILTER", "trace")]].concat()).await;
    let head = request("GET /notes/7?token=hush-1").header("authorization", "Bearer hush-2");
    let reply = client.send(head.header("cookie", "id=hush-3"), "").await;
    let id = reply.header("x-request-id").unwrap().to_owned();
    client.call("GET /health/ready").await.text().await;
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert!(status == Some(0) && !log.contains("hush"), "{log}");

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let helper = lines.iter().find(|line| line["message"] == "from a helper").unwrap();
    let access: Vec<_> = lines.iter().filter(|line| line["target"] == "lily::access").collect();
    let [access] = access[..] else { panic!("{log}") };
    assert_eq!([&helper["spans"][0]["id"], &access["spans"][0]["id"]], [&json!(id); 2]);
    let fields = ["method", "path", "route", "status", "client"].map(|field| access[field].clone());
    assert_eq!(json!(fields), json!(["GET", "/notes/7", "/notes/{id}", 200, "127.0.0.1"]));
    assert!(lines.last().unwrap()["message"].as_str().unwrap().starts_with("shutdown was clean"));
}

#[tokio::test]
async fn a_proxys_request_id_is_kept_only_if_it_is_plain() {
    let (_process, mut client) = observed(&[], &ALL_ON).await;
    let mut id_for = async |given: &str| {
        client
            .get_with("/nowhere", "x-request-id", given)
            .await
            .header("x-request-id")
            .unwrap()
            .to_owned()
    };
    assert_eq!(id_for("Root=1-abc").await, "Root=1-abc");
    let made = [id_for("a\" status=200").await, id_for(&"a".repeat(129)).await, id_for("").await];
    assert!(made.iter().all(|id| id.len() == 32) && made[0] != made[1], "{made:?}");
}

#[tokio::test]
async fn the_access_log_tells_of_a_cancelled_request() {
    let settings =
        [("LOG__ACCESS", "true"), ("REQUEST__TIMEOUT", "50ms"), ("REQUEST__COOPERATION", "0s")];
    let (mut process, mut client) = observed(&[], &settings).await;
    assert_eq!(client.call("GET /stuck").await.header("x-request-id"), None);
    let line = process.expect("duration_us=").await;
    assert!(line.contains("status=504") && line.contains("cancelled=\"deadline\""), "{line}");
}

#[tokio::test]
async fn a_blocked_pipe_stalls_neither_requests_nor_the_exit() {
    let (mut process, mut client) = observed(&[], &ALL_ON).await;
    for _ in 0..20 {
        assert_eq!(client.call("GET /noise").await.status(), 204);
        assert_eq!(client.call("GET /panic").await.problem(500).await["status"], 500);
    }
    let began = Instant::now();
    process.signal("TERM").await;
    assert_eq!(eventually("the exit", process.exit_unread()).await, Some(0));
    assert!(began.elapsed() < Duration::from_secs(3), "{:?}", began.elapsed());
}

#[tokio::test]
async fn lines_that_were_dropped_are_counted_once_the_pipe_moves() {
    let (mut process, mut client) = observed(&[], &[]).await;
    for _ in 0..20 {
        client.call("GET /noise").await;
    }
    process.expect("log lines were dropped").await;
}

#[tokio::test]
async fn a_subscriber_of_the_callers_gets_the_lines_and_stays_as_it_is() {
    let (mut process, mut client) = observed(&["own-subscriber"], &ALL_ON).await;
    client.call("GET /notes/1").await;
    assert!(process.expect("lily::access").await.starts_with(" INFO request{id="));
}

#[tokio::test]
async fn a_scoped_subscriber_that_has_ended_does_not_take_the_log() {
    let (mut process, mut client) = observed(&["ended-subscriber"], &[]).await;
    client.call("GET /notes/1").await;
    assert!(process.expect("from a helper").await.contains("note=1"));
}
