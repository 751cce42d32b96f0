use std::io::{Read, Write};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};

fn long_text() -> String {
    (0..20_000).map(|number| format!("line {number}\n")).collect()
}

fn text_stream(chunks: impl futures_util::Stream<Item = String> + Send + 'static) -> Response {
    let mut response = Response::new(lily::Body::from_stream(
        chunks.map(|text| Ok::<_, Error>(Bytes::from(text))),
    ));
    response.headers_mut().insert("content-type", "application/x-ndjson".try_into().unwrap());
    response
}

#[controller]
struct Texts;

#[controller("/", group = "compression")]
impl Texts {
    #[get("/long")]
    async fn long(&self) -> String {
        long_text()
    }

    #[get("/short")]
    async fn short(&self) -> &'static str {
        "short"
    }

    #[get("/binary")]
    async fn binary(&self) -> Bytes {
        long_text().into()
    }

    #[get("/streamed")]
    async fn streamed(&self) -> Response {
        text_stream(stream::iter(0..20_000).map(|number| format!("line {number}\n")))
    }

    #[get("/quiet")]
    async fn quiet(&self) -> Response {
        text_stream(stream::iter(["first".to_owned()]).chain(stream::pending()))
    }

    #[get("/events")]
    async fn events(&self) -> Sse {
        Sse::new(stream::iter([Event::data("first")]).chain(stream::pending()))
    }

    #[post("/echo")]
    async fn echo(&self, body: Bytes) -> Bytes {
        body
    }
}

async fn start(protocol: Protocol) -> Served {
    Served::start(protocol, app("compression").middleware_value(Compression::new())).await
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn text_is_compressed_in_the_coding_that_the_client_prefers() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = start(protocol).await;
        let mut client = served.client().await;
        for (path, accepted, coding) in [
            ("/long", "GZip", Some("gzip")),
            ("/long", "gzip, deflate, br, zstd", Some("br")),
            ("/long", "br;q=0.5, gzip", Some("gzip")),
            ("/long", "*, br; q=0", Some("gzip")),
            ("/long", "gzip;q=0, zstd", None),
            ("/streamed", "gzip", Some("gzip")),
            ("/binary", "gzip", None),
        ] {
            let reply = client.get_with(path, "accept-encoding", accepted).await;
            assert_eq!(reply.header("content-encoding"), coding, "{path} {accepted}");
            assert_eq!(reply.header("vary").is_some(), path != "/binary");
            let (bytes, mut text) = (reply.read().await.0, String::new());
            match coding {
                Some("br") => brotli::Decompressor::new(&bytes[..], 4096).read_to_string(&mut text),
                Some(_) => GzDecoder::new(&bytes[..]).read_to_string(&mut text),
                None => (&bytes[..]).read_to_string(&mut text),
            }
            .unwrap();
            assert!(text == long_text());
        }
        assert_eq!(
            client.get_with("/short", "accept-encoding", "gzip").await.text().await,
            "short"
        );
        let reply = client.send(request("HEAD /long").header("accept-encoding", "gzip"), "").await;
        assert_eq!(
            (reply.header("content-encoding"), reply.header("content-length")),
            (Some("gzip"), None)
        );
        served.stop().await;
    }
}

#[tokio::test]
async fn events_and_chunks_arrive_at_once() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = start(protocol).await;
        let (mut one, mut other) = (served.client().await, served.client().await);
        let mut events = one.get_with("/events", "accept-encoding", "gzip").await;
        assert_eq!(events.chunk().await.unwrap().unwrap(), "data: first\n\n");

        let mut chunks = other.get_with("/quiet", "accept-encoding", "gzip").await;
        let mut decoder = flate2::write::GzDecoder::new(Vec::new());
        while decoder.get_ref() != b"first" {
            decoder.write_all(&chunks.chunk().await.unwrap().unwrap()).unwrap();
            decoder.flush().unwrap();
        }
        other.reset();
        served.stop().await;
    }
}

#[tokio::test]
async fn a_request_is_decompressed_within_its_limit() {
    let text = long_text();
    let whole = gzip(text.as_bytes());
    // A gibibyte, from a megabyte.
    let bomb = gzip(&[0; 1 << 20]).repeat(1024);
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = start(protocol).await;
        for (coding, body, status) in [
            ("gzip", &whole[..], 200),
            ("identity", text.as_bytes(), 200),
            ("gzip", &whole[..whole.len() - 4], 400),
            ("gzip", text.as_bytes(), 400),
            ("gzip, gzip", &whole, 415),
            ("zstd", &whole, 415),
            ("gzip", &bomb, 413),
        ] {
            let mut client = served.client().await;
            let reply = client
                .send(request("POST /echo").header("content-encoding", coding), body.to_vec())
                .await;
            assert_eq!(reply.status(), status, "{coding}");
            assert_eq!(reply.text().await == text, status == 200);
        }
        served.stop().await;
    }
}
