use std::io::{Read, Write};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use lily::http::StatusCode;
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

    #[get("/late")]
    #[timeout("10ms")]
    async fn late(&self, cancellation: ExecutionCancellation) -> Result<Response> {
        cancellation.cancelled().await;
        let mut response = text_stream(stream::iter([long_text()]));
        response.headers_mut().insert("etag", "\"late\"".try_into()?);
        response.headers_mut().insert("content-length", long_text().len().into());
        Ok(response)
    }

    #[get("/events")]
    async fn events(&self) -> Sse {
        Sse::new(stream::iter([Event::data("first")]).chain(stream::pending()))
    }

    #[get("/tagged")]
    async fn tagged(&self, request: &Request) -> Result<Response> {
        let mut response = long_text().into_response()?;
        if request.headers().get("if-none-match").is_some_and(|tag| tag == "\"v1\"") {
            response = StatusCode::NOT_MODIFIED.into_response()?;
        }
        response.headers_mut().insert("etag", "\"v1\"".try_into()?);
        Ok(response)
    }

    #[get("/one-tag/{letter}")]
    async fn one_tag(&self, letter: String) -> Result<Response> {
        let mut response = letter.repeat(5000).into_response()?;
        response.headers_mut().insert("etag", "\"same\"".try_into()?);
        Ok(response)
    }

    #[put("/tagged")]
    async fn replace(&self, request: &Request) -> StatusCode {
        let is_current = request.headers()["if-match"] == "\"v1\"";
        if is_current { StatusCode::NO_CONTENT } else { StatusCode::PRECONDITION_FAILED }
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

#[tokio::test]
async fn the_tag_of_a_compressed_response_matches_in_if_match() {
    let served = start(Protocol::Http1).await;
    let mut tags = Vec::new();
    for coding in ["gzip", "br", "identity"] {
        let mut client = served.client().await;
        let reply = client.get_with("/tagged", "accept-encoding", coding).await;
        let tag = reply.header("etag").unwrap().to_owned();
        reply.read().await;
        for (tag, status) in [(tag.clone(), 204), (tag.replace("v1", "v0"), 412)] {
            let head = request("PUT /tagged").header("if-match", &tag);
            assert_eq!(client.send(head, "").await.status(), status, "{tag}");
        }
        assert!(!tags.contains(&tag), "{tag} stands for two sequences of bytes");
        tags.push(tag);
    }
    served.stop().await;
}

async fn with_files() -> (Served, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("a.js", long_text()), ("a.png", long_text()), ("b.js", "b".into())] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let builder = app("compression").middleware_value(Compression::new());
    let builder = builder.files("/files", Folder::new(folder.path()));
    (Served::start(Protocol::Http2, builder).await, folder)
}

#[tokio::test]
async fn a_304_has_the_tag_and_the_vary_of_its_200() {
    let (served, _folder) = with_files().await;
    let mut client = served.client().await;
    for path in ["/files/a.js", "/files/a.png", "/files/b.js", "/tagged"] {
        for coding in ["gzip", "br", "identity"] {
            let get = || request(&format!("GET {path}")).header("accept-encoding", coding);
            let whole = client.send(get(), "").await;
            for (validator, condition) in
                [("etag", "if-none-match"), ("last-modified", "if-modified-since")]
            {
                let Some(value) = whole.header(validator) else { continue };
                let again = client.send(get().header(condition, value), "").await;
                assert_eq!(again.status(), 304, "{path} {coding} {condition}");
                for name in ["etag", "vary"] {
                    assert_eq!(again.header(name), whole.header(name), "{path} {coding}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_compressed_copy_is_not_taken_for_the_plain_file() {
    let (served, _folder) = with_files().await;
    let mut client = served.client().await;
    let compressed = client.get_with("/files/a.js", "accept-encoding", "gzip").await;
    let tag = compressed.header("etag").unwrap();
    assert_eq!(client.get_with("/files/a.js", "if-none-match", tag).await.status(), 200);
    let rest = || request("GET /files/a.js").header("range", "bytes=5-9");
    assert_eq!(client.send(rest().header("if-range", tag), "").await.status(), 200);
    assert_eq!(client.send(rest(), "").await.header("vary"), Some("accept-encoding"));
}

#[tokio::test]
async fn what_another_site_asks_for_with_the_users_credentials_is_not_compressed() {
    let served = start(Protocol::Http2).await;
    let mut client = served.client().await;
    for (site, header, coding) in [
        ("cross-site", "cookie", None),
        ("same-site", "authorization", None),
        ("cross-site", "x-other", Some("gzip")),
        ("same-origin", "cookie", Some("gzip")),
    ] {
        let head = request("GET /long").header("accept-encoding", "gzip");
        let reply = client.send(head.header("sec-fetch-site", site).header(header, "a"), "").await;
        assert_eq!(reply.header("content-encoding"), coding, "{site} {header}");
    }
}

#[tokio::test]
async fn bodies_that_share_a_tag_never_get_each_others_content() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    for letter in ["a", "a", "b", "b", "a"] {
        let reply = client.get_with(&format!("/one-tag/{letter}"), "accept-encoding", "gzip").await;
        let text = std::io::read_to_string(GzDecoder::new(&reply.read().await.0[..])).unwrap();
        assert!(text == letter.repeat(5000));
    }
}

#[tokio::test]
async fn a_stream_that_is_returned_after_the_signal_is_still_compressed_and_sent() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    let reply = client.send(request("GET /late").header("accept-encoding", "gzip"), "").await;
    assert_eq!((reply.status().as_u16(), reply.header("content-encoding")), (200, Some("gzip")));
    served.stop().await;
}
