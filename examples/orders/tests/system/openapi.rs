//! The service's document, before tools that are none of Lily's.

use std::path::Path;

use lily_tests::stores::free_port;
use tokio::process::Command;

use crate::stack::{PROGRAM, Stack, TENANTS, connect, sign_in};

/// With no configuration, and so with no server.
async fn write_document(file: &Path) -> String {
    let folder = file.parent().unwrap();
    run(Command::new(PROGRAM).arg("openapi").arg(file).current_dir(folder).env_clear()).await;
    std::fs::read_to_string(file).unwrap()
}

async fn run(command: &mut Command) {
    assert!(command.status().await.unwrap().success(), "{command:?} failed");
}

#[tokio::test]
async fn the_document_is_written_without_any_service() {
    let folder = tempfile::tempdir().unwrap();
    let document = write_document(&folder.path().join("openapi.json")).await;
    let paths = &serde_json::from_str::<serde_json::Value>(&document).unwrap()["paths"];
    assert!(paths["/orders"]["post"]["responses"]["409"].is_object());
    assert!(paths["/orders"]["post"]["security"].is_array());
    assert!(paths["/sessions"]["post"]["security"].is_null());
}

#[tokio::test]
#[ignore = "needs the three servers' programs, Chromium, and the Python packages that `tests/run openapi` installs"]
async fn outside_tools_accept_the_document_and_its_page() {
    let (stack, port, folder) = (Stack::start().await, free_port(), tempfile::tempdir().unwrap());
    let _replica = stack.replica(port, &[]).await;
    let (url, token) = (format!("http://127.0.0.1:{port}"), sign_in(port, TENANTS[0]).await);
    let file = folder.path().join("openapi.json");
    let mut client = connect(port).await.unwrap();
    assert_eq!(client.call("GET /openapi.json").await.text().await, write_document(&file).await);

    run(Command::new("openapi-spec-validator").arg(&file)).await;
    run(Command::new("python3").args(["tests/system/page.py", &url, &token])).await;
    // An event stream has no end for it to wait for.
    let options = "--checks all --max-examples 200 --seed 1 --exclude-path /events";
    let mut schemathesis = Command::new("schemathesis");
    schemathesis.arg("run").arg(&file).args(options.split(' ')).current_dir(folder.path());
    run(schemathesis.args(["--url", &url, "--header", &format!("Authorization: Bearer {token}")]))
        .await;
}
