//! Runs the HTTP/2 conformance suite `httpwg` (`cargo install httpwg-cli`) against Lily and against bare
//! hyper, and fails if Lily fails a case that hyper passes.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use lily::prelude::*;
use lily_tests::{Protocol, Served, app};
use tokio::net::TcpListener;
use tokio::process::Command;

#[controller]
struct Root;

#[controller("/", group = "conformance")]
impl Root {
    #[get("/")]
    async fn get(&self) -> &'static str {
        "ok"
    }

    #[post("/")]
    async fn post(&self, _: Bytes) -> &'static str {
        "ok"
    }
}

async fn bare_hyper(listener: TcpListener) {
    let answer = async |request: hyper::Request<Incoming>| {
        request.collect().await.map(|_| hyper::Response::new(Full::new(Bytes::from("ok"))))
    };
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let builder = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

/// Prints the count, and returns the names of the cases that failed.
async fn failures(name: &str, address: SocketAddr) -> BTreeSet<String> {
    let mut suite = Command::new("httpwg");
    suite
        .args(["--frame-timeout", "1000", "--address", &address.to_string()])
        .env("SEQUENTIAL", "1");
    let report =
        String::from_utf8(suite.output().await.expect("httpwg is installed").stderr).unwrap();
    let cases =
        |marker| report.lines().filter_map(move |line| Some(line.split_once(marker)?.1.to_owned()));
    let (passed, failed) =
        (cases("Test passed: ").count(), cases("Test failed: ").collect::<BTreeSet<_>>());
    assert!(passed > 0, "{report}");
    println!("{name}: {passed} passed, {} failed", failed.len());
    failed.iter().for_each(|case| println!("  {case}"));
    failed
}

#[lily::main]
async fn main() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(bare_hyper(listener));
    let hyper = failures("hyper", address).await;

    let served = Served::start(Protocol::Http2, app("conformance")).await;
    let lily = failures("Lily", served.address).await;
    served.stop().await;
    assert!(lily.is_subset(&hyper), "only Lily fails {:#?}", lily.difference(&hyper));
}
