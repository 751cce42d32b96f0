//! What a service needs in operation.

mod health;
mod jwt;
mod logs;
mod metrics;
mod openapi;
mod optional_sign_in;
mod otlp;
mod published_rules;
mod rate_limit;
mod schedule;
mod skipped_guards;
mod upstream;

use lily_tests::{Client, Process, Protocol};

/// Starts the `observed` program with these settings or `OTEL_` variables, and connects to it.
async fn observed(arguments: &[&str], settings: &[(&str, &str)]) -> (Process, Client) {
    let mut command = Process::command(env!("CARGO_BIN_EXE_observed"));
    let prefix = |key: &str| if key.starts_with("OTEL_") { "" } else { "LILY__" };
    command
        .args(arguments)
        .envs(settings.iter().map(|(key, value)| (format!("{}{key}", prefix(key)), value)));
    let mut process = Process::spawn(&mut command);
    let client = Client::connect(process.address().await, Protocol::Http1).await;
    (process, client)
}
