//! Runs the `board` example against real clients. The ignored tests need the programs that they name.
#![cfg(target_os = "linux")]

use std::net::SocketAddr;
use std::process::Stdio;

use lily::prelude::*;
use lily_tests::{Journal, Process, Protocol, Served, Usage, journaled};
use tokio::process::Command;

async fn board(settings: &[(&str, &str)]) -> (Process, SocketAddr) {
    let mut command = Process::command(env!("CARGO_BIN_EXE_board"));
    command
        .env("LILY__COOKIES__SECRET", "thirty-two bytes for this test only")
        .envs(settings.to_vec());
    let mut process = Process::spawn(&mut command);
    let address = process.address().await;
    (process, address)
}

/// Runs a script in an empty folder, with the server in `$url` and `curl` keeping its cookies.
async fn shell(address: SocketAddr, script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let curl = r#"curl() { command curl -sS --fail-with-body --noproxy '*' -b jar -c jar "$@"; }"#;
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("{curl}\n{script}")]).current_dir(&folder);
    let output =
        command.env("url", format!("http://localhost:{}", address.port())).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn curl_signs_in_uploads_and_follows() {
    let (_process, address) = board(&[("LILY__REQUEST__TIMEOUT", "1s")]).await;
    let script = "curl --compressed --http2-prior-knowledge $url/ | grep title
        curl -d name=Ada $url/session
        head -c 2000000 /dev/zero >zeros
        curl -F file=@zeros $url/posts/files
        curl --http2-prior-knowledge -F 'file=@zeros;filename=again' $url/posts/files
        curl -H 'Last-Event-ID: 1' $url/posts";
    let expected = "<title>Board</title>\nid: 2\ndata: Ada: again has 2000000 bytes\n\n";
    assert_eq!(shell(address, script).await, expected);
}

#[tokio::test]
#[ignore = "needs h2load"]
async fn h2load_gets_every_answer() {
    let (_process, address) = board(&[]).await;
    for options in ["-m 50", "--h1", "-m 50 -H 'accept-encoding: br'"] {
        let report = shell(address, &format!("h2load -n 5000 -c 10 {options} $url/")).await;
        assert!(report.contains("5000 succeeded") && report.contains("5000 2xx"), "{report}");
    }
}

#[controller]
struct Partner(Arc<Journal>);

#[controller("/", group = "partner")]
impl Partner {
    #[post("/seen")]
    async fn seen(&self, text: Bytes) {
        self.0.record(String::from_utf8_lossy(&text));
        self.0.record("done");
    }
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn chromium_uses_the_board_from_another_origin() {
    let (builder, journal) = journaled("partner");
    let partner =
        Served::start(Protocol::Http1, builder.files("/", Folder::new("tests/browser"))).await;
    let origin = format!("http://localhost:{}", partner.address.port());
    let (_process, address) =
        board(&[("LILY__BOARD__PARTNER", &origin), ("LILY__REQUEST__TIMEOUT", "2s")]).await;

    let profile = tempfile::tempdir().unwrap();
    let mut browser = Command::new("chromium");
    // It shows only this test's page, and its sandbox does not start under root.
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-first-run",
        "--no-proxy-server",
    ]);
    browser.args([
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    ]);
    browser.arg(format!("--user-data-dir={}", profile.path().display()));
    browser.arg(format!("{origin}/?board=http://localhost:{}", address.port()));
    let _browser = browser.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

    journal.expect("done").await;
    let expected =
        "401|204|script sees \"\"|Zoë: two\nlines|Zoë: Già 1.bin has 300000 bytes|1000|204|401";
    assert_eq!(journal.events()[0], expected);
}

#[tokio::test]
#[ignore = "moves gibibytes; run it with --release"]
async fn two_gibibytes_pass_in_constant_memory() {
    let folder = tempfile::tempdir().unwrap();
    let large = folder.path().join("large");
    std::fs::File::create(&large).unwrap().set_len(2 << 30).unwrap();
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let public = folder.path().to_str().unwrap();
        let (process, address) =
            board(&[("BOARD_FOLDER", public), ("LILY__REQUEST__UPLOAD_LIMIT", "3GiB")]).await;
        let script = format!(
            "curl -d name=Ada $url/session
            curl {protocol} -F file=@{public}/large $url/posts/files
            test $(curl {protocol} $url/large | wc -c) = 2147483648"
        );
        let before = Usage::of(process.id()).resident_kib;
        shell(address, &script).await;
        let growth = Usage::of(process.id()).peak_kib - before;
        println!("{protocol}: resident memory rose by {growth} KiB");
        assert!(growth < 20 * 1024);
    }
}
