//! The service before a real gRPC client, which `tests/run` provides.

use std::net::SocketAddr;
use std::process::Stdio;

use lily_tests::{Client, Process, Protocol, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const TOKEN: [&str; 2] = ["-H", "authorization: Bearer demo"];

fn grpcurl(address: SocketAddr, options: &[&str], method: &str, input: &str) -> Child {
    let mut command = Command::new("grpcurl");
    command.args(["-plaintext", "-proto", "greeter.proto", "-d", input]).args(options);
    command.args([address.to_string(), format!("greeter.Greeter/{method}")]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

/// How many greetings came, and the status with its message.
async fn outcome(call: Child) -> (usize, String) {
    let output = eventually("grpcurl", call.wait_with_output()).await.unwrap();
    let status = String::from_utf8(output.stderr)
        .unwrap()
        .split_whitespace()
        .skip(2)
        .collect::<Vec<_>>()
        .join(" ");
    (String::from_utf8(output.stdout).unwrap().matches("Hello, Ada, from demo!").count(), status)
}

async fn start(settings: &[(&str, &str)]) -> (Process, SocketAddr) {
    let mut command = Process::command(env!("CARGO_BIN_EXE_greeter"));
    let mut process =
        Process::spawn(command.env("LILY__LOG__ACCESS", "true").envs(settings.iter().copied()));
    let address = process.address().await;
    (process, address)
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_gets_answers_refusals_and_deadlines_beside_rest() {
    let (mut process, address) = start(&[("LILY__REQUEST__TIMEOUT", "2s")]).await;
    let mut rest = Client::connect(address, Protocol::Http1).await;
    assert_eq!(
        rest.get_with("/greetings/Ada", "authorization", "Bearer demo").await.text().await,
        "Hello, Ada, from demo!"
    );

    let late = "DeadlineExceeded Message: The request ran past its deadline.";
    for (options, method, input, greetings, status) in [
        (&TOKEN[..], "Greet", r#"{"name":"Ada"}"#, 1, ""),
        (&TOKEN, "Repeat", r#"{"name":"Ada","times":20}"#, 20, ""),
        (&TOKEN, "GreetEach", r#"{"name":"Ada"} {"name":"Ada"} {"name":"Ada"}"#, 3, ""),
        (
            &TOKEN,
            "GreetEach",
            r#"{"name":"Ada"} {}"#,
            1,
            "InvalidArgument Message: The guest has no name.",
        ),
        (&TOKEN, "Greet", "{}", 0, "InvalidArgument Message: The guest has no name."),
        (&[], "Greet", "{}", 0, "Unauthenticated Message: Send a bearer token."),
        (&TOKEN, "Greet", r#"{"name":"Ada","pause_ms":60000}"#, 0, late),
        (&TOKEN, "Repeat", r#"{"name":"Ada","pause_ms":800}"#, 2, late),
        (&TOKEN, "Repeat", r#"{"name":"Ada","pause_ms":60000}"#, 0, late),
    ] {
        let seen = outcome(grpcurl(address, options, method, input)).await;
        assert_eq!(seen, (greetings, status.to_owned()), "{method} {input}");
    }
    // The log has the status that the failure stands for.
    process.expect("status=401").await;

    let impatient = [&TOKEN[..], &["-max-time", "0.5"]].concat();
    let (_, status) =
        outcome(grpcurl(address, &impatient, "Greet", r#"{"name":"Ada","pause_ms":1500}"#)).await;
    assert!(status.starts_with("DeadlineExceeded"), "{status}");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn for_grpcurl_a_shutdown_lets_calls_finish_and_then_ends_the_rest_as_unavailable() {
    let (process, address) = start(&[("LILY__SHUTDOWN__TIMEOUT", "6s")]).await;
    let mut calls = [5, 0].map(|times| {
        grpcurl(
            address,
            &TOKEN,
            "Repeat",
            &format!(r#"{{"name":"Ada","pause_ms":300,"times":{times}}}"#),
        )
    });
    for call in &mut calls {
        // One byte at a time, so that only the first message's opening brace is taken.
        let mut output = BufReader::with_capacity(1, call.stdout.as_mut().unwrap());
        eventually("a first message", output.read_line(&mut String::new())).await.unwrap();
    }
    process.signal("TERM").await;
    let [short, endless] = calls;
    assert_eq!(outcome(short).await, (5, String::new()));
    assert_eq!(outcome(endless).await.1, "Unavailable Message: The server is shutting down.");
    let (status, log) = process.exit().await;
    assert_eq!(status, Some(0), "{log}");
}
