//! What only a whole process can show: signals, exit statuses, the environment and descriptors.
#![cfg(unix)]

use lily_tests::{Client, Process, Protocol, Raw};
use tokio::process::Command;

const FIXTURE: &str = env!("CARGO_BIN_EXE_fixture");

async fn serve(command: &mut Command) -> (Process, Client) {
    let mut process = Process::spawn(command);
    let client = Client::connect(process.address().await, Protocol::Http1).await;
    (process, client)
}

#[tokio::test]
async fn a_signal_shuts_down_in_order_with_status_0() {
    for signal in ["TERM", "INT"] {
        let (process, mut client, address) = Process::serve(FIXTURE).await;
        let _spare = Raw::connect(address, Protocol::Http1).await;
        let mut events = client.call("GET /events").await;
        process.signal(signal).await;
        assert!(events.chunk().await.unwrap().is_none());
        let (status, log) = process.exit().await;
        assert_eq!(status, Some(0), "{log}");
        for line in
            ["route GET /events -> Fixture::events", "shutdown was clean", "disposed: Ledger"]
        {
            assert!(log.contains(line), "{log}");
        }
    }
}

#[tokio::test]
async fn a_second_signal_skips_the_delay_and_the_drain() {
    let mut command = Process::command(FIXTURE);
    let (mut process, mut client) =
        serve(command.env("LILY__SHUTDOWN__TIMEOUT", "2h").env("LILY__SHUTDOWN__DELAY", "1h"))
            .await;
    let reply = client.begin("POST /wait").await;
    process.expect("waiting").await;
    process.signal("TERM").await;
    process.expect("shutting down").await;
    process.signal("TERM").await;
    reply.await.problem(503).await;
    let (status, log) = process.exit().await;
    assert!(status == Some(0) && log.contains("0 finished, 1 cancelled"), "{log}");
}

#[tokio::test]
async fn a_signal_ends_the_process_with_status_1_though_every_worker_is_stuck() {
    let test = async |mode| {
        let mut command = Process::command(FIXTURE);
        let mut process = Process::spawn(
            command.arg(mode).env("TOKIO_WORKER_THREADS", "2").env("LILY__SHUTDOWN__TIMEOUT", "2s"),
        );
        let (address, mut stuck) = (process.address().await, Vec::new());
        for _ in 0..2 {
            let mut raw = Raw::connect(address, Protocol::Http1).await;
            raw.send("GET /block HTTP/1.1\r\nhost: a\r\n\r\n").await;
            process.expect("blocking").await;
            stuck.push(raw);
        }
        process.signal("TERM").await;
        let (status, log) = process.exit().await;
        assert_eq!(status, Some(1), "{mode}: {log}");
        assert!(
            log.contains("still running: GET /block (2 times)") && log.contains("disposed: Ledger"),
            "{mode}: {log}"
        );
    };
    tokio::join!(test("start"), test("ignore-the-result"), test("start-in-a-task"));
}

#[tokio::test]
async fn start_with_cancellation_installs_no_signal_handler() {
    let (process, _client) = serve(Process::command(FIXTURE).arg("token")).await;
    process.signal("TERM").await;
    assert_eq!(process.exit().await.0, None);
}

#[tokio::test]
async fn an_app_that_main_leaves_open_is_shut_down() {
    let (status, log) = Process::spawn(Process::command(FIXTURE).arg("return-early")).exit().await;
    assert!(status == Some(0) && log.contains("disposed: Ledger"), "{log}");
}

#[tokio::test]
async fn a_subscriber_of_the_callers_is_left_alone() {
    let (process, _client) =
        serve(Process::command(FIXTURE).arg("own-subscriber").env("LILY__LOG__FILTER", "off"))
            .await;
    process.signal("TERM").await;
    let (_, log) = process.exit().await;
    assert!(log.contains("lily::app") && log.trim_end().ends_with("after shutdown"), "{log}");
}

#[tokio::test]
async fn the_environment_overrides_the_file_and_code_overrides_both() {
    let folder = tempfile::tempdir().unwrap();
    let toml =
        "tls = false\n[fixture]\nword = \"file\"\nnumber = 1\n[request]\ntimeout = \"10s\"\n";
    std::fs::write(folder.path().join("lily.toml"), toml).unwrap();
    let overrides = [("LILY__FIXTURE__NUMBER", "2"), ("LILY__REQUEST__TIMEOUT", "20s")];
    for (mode, variables, expected) in [
        ("tls-from-config", &[][..], "file 1 10"),
        ("start", &overrides, "file 2 20"),
        ("timeout-in-code", &overrides, "file 2 40"),
    ] {
        let mut command = Process::command(FIXTURE);
        let (_process, mut client) =
            serve(command.arg(mode).current_dir(&folder).envs(variables.iter().copied())).await;
        assert_eq!(client.call("GET /settings").await.text().await, expected);
    }
}

#[tokio::test]
async fn a_build_error_from_main_is_readable_text_and_status_1() {
    let mut command = Process::command(FIXTURE);
    let command = command
        .env("LILY__REQUEST__TIMEOUT", "soon")
        .env("LILY__FIXTURE__NUMBER", "many")
        .env("LILY__SERVER__PORT", "80");
    let (status, log) = Process::spawn(command).exit().await;
    assert_eq!(status, Some(1));
    let lines: Vec<_> = log.lines().collect();
    assert_eq!(lines[0], "Error: the build failed");
    assert!(
        lines[1].starts_with(
            "  1. `request.timeout` (from LILY__REQUEST__TIMEOUT) is wrong: expected a duration"
        ),
        "{log}"
    );
    assert!(
        lines[2].starts_with("  2. `server.port` (from LILY__SERVER__PORT) is not a setting"),
        "{log}"
    );
    assert!(
        lines[3].starts_with("  3. `fixture.number` (from LILY__FIXTURE__NUMBER) is wrong"),
        "{log}"
    );
    assert!(lines[4].starts_with("     --> tests/src/bin/fixture.rs:"), "{log}");
}

fn limited(ulimit: &str) -> Process {
    let script = format!("ulimit {ulimit} && exec \"$0\"");
    Process::spawn(Process::command("sh").args(["-c", &script, FIXTURE]))
}

#[tokio::test]
async fn running_out_of_descriptors_is_logged_and_backed_off_from_and_passes() {
    let mut process = limited("-n 200");
    let address = process.address().await;
    let mut greedy = Client::connect(address, Protocol::Http1).await;
    greedy.call("POST /open/200").await;
    let mut late = Client::connect(address, Protocol::Http1).await;
    assert!(process.expect("cannot accept").await.contains("retry_in=10ms"));
    process.expect("retry_in=80ms").await;
    assert_eq!(late.call("GET /settings").await.status(), 200);
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert!(status == Some(0) && log.matches("cannot accept").count() < 200, "{log}");
}

#[tokio::test]
async fn the_soft_limit_on_descriptors_is_raised() {
    let mut process = limited("-S -n 100");
    let mut client = Client::connect(process.address().await, Protocol::Http1).await;
    assert_eq!(client.call("POST /open/200").await.text().await, "200");
}

#[tokio::test]
async fn busy_clients_leave_descriptors_for_probes_and_for_the_application() {
    let mut process = limited("-n 200");
    let (address, mut streams) = (process.address().await, Vec::new());
    let mut first = Client::connect(address, Protocol::Http2).await;
    let _keeps_it_busy = first.call("GET /events").await;
    loop {
        let mut client = Client::connect(address, Protocol::Http1).await.lean();
        let reply = client.call("GET /events").await;
        if reply.status() == 503 {
            break;
        }
        streams.push((client, reply));
    }
    assert!(streams.len() > 100);
    assert_eq!(
        Client::connect(address, Protocol::Http1).await.call("GET /health/live").await.status(),
        200
    );
    assert_eq!(first.call("POST /open/40").await.text().await, "40");
}

#[tokio::test]
async fn silent_connections_give_up_their_descriptors() {
    let mut process = limited("-n 200");
    let (address, mut crowd) = (process.address().await, Vec::new());
    for _ in 0..200 {
        crowd.push(Raw::connect(address, Protocol::Http1).await);
    }
    assert_eq!(crowd[0].rest().await.0, "");
    process.expect("cutting the clients that have stalled longest").await;
    assert_eq!(
        Client::connect(address, Protocol::Http1).await.call("GET /health/live").await.status(),
        200
    );
}

#[tokio::test]
async fn a_signal_during_the_build_rolls_it_back() {
    let mut process = Process::spawn(
        Process::command(FIXTURE).arg("slow-build").env("LILY__LOG__FILTER", "debug"),
    );
    process.expect("migrating").await;
    process.signal("TERM").await;
    let (status, log) = process.exit().await;
    assert!(status == Some(1) && log.contains("a signal interrupted the build"), "{log}");
    assert!(log.contains("closing the ledger") && !log.contains("listening"), "{log}");
}

#[tokio::test]
async fn a_handler_of_the_programs_own_keeps_its_signal() {
    let (process, _client) = serve(Process::command(FIXTURE).arg("own-handler")).await;
    process.signal("INT").await;
    let (status, log) = process.exit().await;
    assert!(status == Some(0) && log.contains("after shutdown"), "{log}");
}

#[tokio::test]
async fn behind_a_load_balancer_shutdown_has_a_delay_in_which_responses_close_their_connections() {
    let test = async |in_kubernetes: bool, first: &str, delay: &str, is_delayed: bool| {
        let mut command = Process::command(FIXTURE);
        command.env("KUBERNETES_SERVICE_HOST", if in_kubernetes { "10.0.0.1" } else { "" });
        let (mut process, mut client) = serve(command.env("LILY__SHUTDOWN__DELAY", delay)).await;
        client.call(first).await.text().await;
        process.signal("TERM").await;
        if is_delayed {
            assert!(process.expect("serving on").await.contains("delay=5s"));
            let reply = client.call("GET /settings").await;
            assert_eq!((reply.status().as_u16(), reply.header("connection")), (200, Some("close")));
        }
        let (status, log) = process.exit().await;
        assert!(status == Some(0) && log.contains("serving on") == is_delayed, "{log}");
    };
    tokio::join!(
        test(true, "GET /settings", "", true),
        test(false, "GET /health/ready", "", true),
        test(false, "GET /health/live", "", false),
        test(true, "GET /health/ready", "0s", false),
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn rounds_of_connections_leave_memory_and_descriptors_level() {
    let (process, _client, address) = Process::serve(FIXTURE).await;
    let mut rounds = Vec::new();
    for _ in 0..12 {
        let mut crowd = Vec::new();
        for _ in 0..500 {
            let mut raw = Raw::connect(address, Protocol::Http1).await;
            raw.send("GET /nowhere HTTP/1.1\r\nhost: a\r\n\r\n").await.until("}").await;
            crowd.push(raw);
        }
        for mut raw in crowd {
            raw.half_close().await;
            raw.rest().await;
        }
        rounds.push(lily_tests::Usage::of(process.id()));
    }
    let peak =
        |rounds: &[lily_tests::Usage]| rounds.iter().map(|usage| usage.resident_kib).max().unwrap();
    // Keeping even one of each connection's two 8 KiB buffers would add 24 MiB.
    assert!(peak(&rounds[6..]) < peak(&rounds[..6]) + 8 * 1024, "{rounds:?}");
    assert!(rounds[11].descriptors < 50, "{rounds:?}");
}

#[tokio::test]
async fn a_signal_still_ends_a_process_whose_app_has_closed() {
    let mut process = Process::spawn(Process::command(FIXTURE).arg("go-on"));
    for _ in 0..10 {
        process.expect("going on").await;
    }
    process.signal("TERM").await;
    assert_eq!(process.exit().await.0, Some(1));
}
