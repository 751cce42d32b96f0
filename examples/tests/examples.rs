//! Runs each example as its header says.
#![cfg(unix)]

use lily_tests::{Client, Process, Protocol, request};

async fn stop(process: Process) -> String {
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert_eq!(status, Some(0), "{log}");
    log
}

#[tokio::test]
async fn notes_gives_the_answers_that_the_readme_shows() {
    let (process, _client, address) = Process::serve(env!("CARGO_BIN_EXE_notes")).await;
    let session = include_str!("../../README.md")
        .split("```console\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let calls: Vec<_> =
        session.split("$ ").skip(1).map(|call| call.split_once('\n').unwrap()).collect();
    assert!(calls.len() >= 4);
    for (command, answer) in calls {
        let command = command.replace("localhost:8080", &address.to_string()) + " --noproxy '*'";
        let output =
            tokio::process::Command::new("sh").args(["-c", &command]).output().await.unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), answer.trim_end(), "{command}");
    }
    let log = stop(process).await;
    assert!(
        log.contains("route GET /notes/{id} -> Notes::find") && log.contains("disposed: NoteStore"),
        "{log}"
    );
}

#[tokio::test]
async fn graceful_shutdown_finishes_the_request_before_it_closes_the_pool() {
    let (mut process, mut client, _) =
        Process::serve(env!("CARGO_BIN_EXE_graceful_shutdown")).await;
    let reply = client.begin("GET /work/500").await;
    process.expect("query started").await;
    let log = stop(process).await;
    assert_eq!(reply.await.text().await, "done\n");
    assert!(log.find("session returned").unwrap() < log.find("pool closed").unwrap(), "{log}");
}

#[tokio::test]
async fn lease_is_released_by_the_hook() {
    let (mut process, mut client, address) = Process::serve(env!("CARGO_BIN_EXE_lease")).await;
    let mut other = Client::connect(address, Protocol::Http1).await;
    let hanging = client.begin("POST /documents/a/hang").await;
    process.expect("lease acquired").await;
    other.call("POST /documents/a/edit").await.problem(409).await;
    hanging.await.problem(504).await;
    process.expect("lease released by the hook").await;
    for _ in 0..2 {
        assert_eq!(other.call("POST /documents/a/edit").await.text().await, "edited a\n");
    }
    stop(process).await;
}

#[tokio::test]
async fn sse_resumes_and_ends_cleanly() {
    let (process, mut client, _) = Process::serve(env!("CARGO_BIN_EXE_sse")).await;
    let mut reply = client.get_with("/ticks", "last-event-id", "41").await;
    assert_eq!(reply.chunk().await.unwrap().unwrap(), "id: 42\ndata: tick 42\n\n");
    stop(process).await;
    assert!(reply.read().await.1);
}

#[tokio::test]
async fn worker_sends_every_message_that_was_accepted() {
    let (process, mut client, _) = Process::serve(env!("CARGO_BIN_EXE_worker")).await;
    for _ in 0..50 {
        assert_eq!(client.send(request("POST /messages"), "hello").await.status(), 202);
    }
    assert_eq!(stop(process).await.matches("message sent").count(), 50);
}
