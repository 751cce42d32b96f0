//! Calls to other services: what they carry, when they are repeated, and what their failures become.

use std::sync::Mutex;
use std::time::Duration;

use lily::http::{self, HeaderMap};
use lily::prelude::*;
use lily::testing::TestApp;
use lily::upstream::{Upstream, UpstreamConfig, UpstreamError};
use lily::{Body, Settings};
use lily_tests::{Journal, Protocol, Served, app, journaled, ms};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn never() -> ExecutionCancellation {
    ExecutionCancellation::never()
}

type Seen = Arc<Mutex<Vec<http::Request<Bytes>>>>;

/// An upstream that gives these statuses in turn, and then the last for ever. 0 is a connection that fails.
fn fake(url: &str, statuses: &'static [u16]) -> (Upstream, Seen) {
    let seen = Seen::default();
    let kept = Arc::clone(&seen);
    let answer = move |request| {
        let mut seen = kept.lock().unwrap();
        let status = statuses[seen.len().min(statuses.len() - 1)];
        seen.push(request);
        async move { (StatusCode::from_u16(status)?, Json(7)).into_response() }
    };
    (Upstream::from_fn(UpstreamConfig::new(url), answer).unwrap(), seen)
}

async fn real(url: &str, configure: impl FnOnce(&mut UpstreamConfig)) -> Result<Arc<Upstream>> {
    let mut config = UpstreamConfig::new(url);
    configure(&mut config);
    Container::builder().group("upstream-user").instance(Arc::new(config)).build().await?.get()
}

#[service(group = "upstream-user")]
struct User(#[expect(dead_code)] Arc<Upstream>);

#[controller]
struct Front(Arc<Upstream>);

#[controller(group = "upstream-front")]
impl Front {
    #[get("/{name}")]
    #[timeout("3s")]
    async fn pass(&self, name: String, cancellation: ExecutionCancellation) -> Result<Json<u8>> {
        self.0.get("/things/{name}").param(name).send(&cancellation).await?.json().map(Json)
    }
}

#[lily::test]
async fn a_call_carries_the_time_left_the_trace_and_the_id_with_no_export() -> Result<()> {
    let (upstream, seen) = fake("http://ada:p%40ss@billing/v1/?key=k", &[200]);
    let accept = |settings: &mut Settings| {
        (settings.request.accept_deadline, settings.log.request_id) = (true, true)
    };
    let front =
        TestApp::start(app("upstream-front").instance(Arc::new(upstream)).settings(accept)).await?;
    let last = || seen.lock().unwrap().pop().unwrap();
    let get =
        |headers: &HeaderMap, name| headers.get(name).map(|it| it.to_str().unwrap().to_owned());

    let answer =
        front.get("/a%3Fb").header("traceparent", PARENT).header("tracestate", "a=1").await;
    let call = last();
    assert_eq!(call.uri(), "http://billing/v1/things/a%3Fb?key=k");
    assert_eq!(get(call.headers(), "x-request-id"), get(answer.headers(), "x-request-id"));
    let headers = ["authorization", "traceparent", "tracestate", "x-request-timeout-ms"]
        .map(|name| get(call.headers(), name).unwrap());
    assert_eq!(headers, ["Basic YWRhOnBAc3M=", PARENT, "a=1", "3000"]);

    for (asked, left) in [("250", "250"), ("60000", "3000"), ("-1", "3000"), ("soon", "3000")] {
        front
            .get("/a")
            .header("x-request-timeout-ms", asked)
            .header("traceparent", "00-wrong")
            .await;
        let call = last();
        assert_eq!(
            [get(call.headers(), "x-request-timeout-ms"), get(call.headers(), "traceparent")],
            [Some(left.into()), None]
        );
    }

    let (upstream, seen) = fake("http://billing", &[200]);
    let front = TestApp::start(app("upstream-front").instance(Arc::new(upstream))).await?;
    front.get("/a").header("x-request-timeout-ms", "250").await;
    assert_eq!(
        seen.lock().unwrap()[0].headers()["x-request-timeout-ms"],
        "3000",
        "no deadline is accepted by default"
    );
    Ok(())
}

#[lily::test]
async fn only_what_is_safe_to_repeat_is_repeated() {
    for (statuses, method, key, calls, status) in [
        (&[0, 503, 200][..], "GET", false, 3, 200),
        (&[502], "PUT", false, 3, 502),
        (&[0, 200], "POST", false, 1, 502),
        (&[503, 200], "PATCH", false, 1, 502),
        (&[503, 200], "POST", true, 2, 200),
        (&[500, 200], "GET", false, 1, 502),
        (&[504, 200], "GET", false, 1, 504),
        (&[404], "GET", false, 1, 502),
        (&[302], "GET", false, 1, 502),
        (&[409], "GET", false, 1, 409),
    ] {
        let (upstream, seen) = fake("http://billing", statuses);
        let call = upstream
            .request(method.parse().unwrap(), "/")
            .json("body")
            .accept(StatusCode::CONFLICT);
        let call = if key { call.header("idempotency-key", "1") } else { call };
        let outcome =
            call.send(&never()).await.map_or_else(|error| error.status(), |answer| answer.status());
        let seen = seen.lock().unwrap();
        assert_eq!((seen.len(), outcome.as_u16()), (calls, status), "{method} {statuses:?}");
        assert!(seen.iter().all(|request| request.body() == "\"body\""));
    }
}

#[lily::test]
async fn a_value_cannot_lead_to_another_path_and_a_wrong_call_is_not_sent() {
    let (upstream, seen) = fake("http://billing", &[200]);
    upstream
        .get("/a/{b}/c")
        .param("../%2e#")
        .query(&[("q", "1&r=2")])
        .send(&never())
        .await
        .unwrap();
    assert_eq!(seen.lock().unwrap()[0].uri(), "http://billing/a/..%2F%252e%23/c?q=1%26r%3D2");
    for (call, status) in [
        (upstream.get("/a/{b}").param(".."), 400),
        (upstream.get("/a/{b}").param(""), 400),
        (upstream.get("/a/{b}"), 500),
        (upstream.get("/a").param(1), 500),
        (upstream.get("/a?b=1"), 500),
        (upstream.get("/a").header("x-name", "a\r\nx-admin: yes"), 500),
    ] {
        assert_eq!(call.send(&never()).await.unwrap_err().status(), status);
    }
    assert_eq!(seen.lock().unwrap().len(), 1);
}

#[controller]
struct Back(Arc<Journal>);

#[controller(group = "upstream-back")]
impl Back {
    #[get("/things/{name}")]
    async fn thing(&self, name: String, cancellation: ExecutionCancellation) -> Result<Response> {
        self.0.record(&name);
        match name.as_str() {
            "down" => Err(Error::unavailable("No.")),
            "slow" => {
                cancellation.cancelled().await;
                self.0.record("left");
                ().into_response()
            }
            "large" => vec![0; 2000].into_response(),
            "endless" => {
                Ok(Response::new(Body::from_stream(futures_util::stream::repeat_with(|| {
                    Ok::<_, Error>("more".into())
                }))))
            }
            _ => Json(name).into_response(),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_is_not_multiplied() {
    let (builder, journal) = journaled("upstream-back");
    let back = Served::start(Protocol::Http1, builder).await;
    let upstream = real(&format!("http://{}", back.address), |_| {}).await.unwrap();
    let call = async |name| upstream.get("/things/{name}").param(name).send(&never()).await.is_ok();
    for _ in 0..200 {
        assert!(call("up").await);
    }
    assert_eq!(futures_util::future::join_all((0..100).map(|_| call("down"))).await, [false; 100]);
    assert_eq!(journal.count("down"), 110);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_is_a_502_or_a_504_that_names_no_secret() {
    let (builder, journal) = journaled("upstream-back");
    let back = Served::start(Protocol::Http1, builder).await;
    let limits = |config: &mut UpstreamConfig| (config.body_limit, config.retries) = (1000, 0);
    let upstream =
        real(&format!("http://ada:hunter2@{}?key=hunter2", back.address), limits).await.unwrap();
    let call = async |name, limit| {
        upstream.get("/things/{name}").param(name).timeout(limit).send(&never()).await?.json::<u8>()
    };
    let long = Duration::from_secs(20);
    let mut failures = vec![
        (call("slow", ms(200)).await, 504, "took more than 200ms"),
        (call("large", long).await, 502, "`body_limit`"),
        (call("endless", long).await, 502, "`body_limit`"),
        (call("hunter2", long).await, 502, "line 1 and column 9: invalid type: string"),
        (call("down", long).await, 502, "answered 503"),
    ];
    journal.expect("left").await;
    back.stop().await;
    failures.push((call("hunter2", long).await, 502, "refused"));
    for (outcome, status, cause) in failures {
        let error = outcome.unwrap_err();
        let text = error.to_string();
        assert!(
            error.status() == status && error.downcast_ref::<UpstreamError>().is_some(),
            "{text}"
        );
        assert!(
            text.contains("GET /things/{name} at 127.0.0.1:")
                && text.contains(cause)
                && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_spoken_only_to_a_trusted_upstream() {
    let (certificate, key) = lily_tests::certificate();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ca.pem"), &certificate).unwrap();
    let back =
        journaled("upstream-back").0.tls(Tls::from_pem(certificate, key)).build().await.unwrap();
    tokio::spawn(back.start());
    let url = format!("https://localhost:{}", back.listening().await.unwrap().port());
    let trusting =
        real(&url, |config| config.ca_file = Some(folder.path().join("ca.pem"))).await.unwrap();
    assert_eq!(trusting.get("/things/a").send(&never()).await.unwrap().text().unwrap(), "\"a\"");
    let error =
        real(&url, |_| {}).await.unwrap().get("/things/a").send(&never()).await.unwrap_err();
    assert!(error.to_string().contains("UnknownIssuer"), "{error}");
}

#[tokio::test]
async fn a_table_takes_sizes_and_headers_and_refuses_a_wrong_url() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (size, bytes) in [("\"2KiB\"", 2048), ("1000", 1000)] {
        let table = format!(
            "[upstream]\nurl = 'http://billing'\nbody_limit = {size}\nheaders.x-api-key = 'k'"
        );
        std::fs::write(&file, table).unwrap();
        let config =
            AppBuilder::from_config().config_file(file.path()).config::<UpstreamConfig>().unwrap();
        assert_eq!((config.body_limit, config.headers["x-api-key"].expose()), (bytes, "k"));
    }
    for url in [
        "billing:80",
        "ftp://billing",
        "http://ada:12/hunter2@billing",
        "http://ada:hunter2#@billing",
    ] {
        let error = real(url, |_| {}).await.unwrap_err().to_string();
        assert!(error.contains("`url`") && !error.contains("hunter2"), "{error}");
    }
}

#[lily::test]
async fn a_call_that_outlives_its_request_still_ends_at_the_deadline() -> Result<()> {
    let silent =
        Upstream::from_fn(UpstreamConfig::new("http://billing"), |_| std::future::pending())?;
    let (signal, kept) = tokio::sync::oneshot::channel();
    let front = TestApp::start(
        app("upstream-front")
            .instance(Arc::new(fake("http://a", &[200]).0))
            .middleware_value(Keeps(Mutex::new(Some(signal)))),
    )
    .await?;
    front.get("/a").await;
    let (signal, began) = (kept.await?, tokio::time::Instant::now());
    let error = silent.post("/").send(&signal).await.unwrap_err();
    assert_eq!((error.status().as_u16(), began.elapsed().as_secs_f64().round()), (504, 3.0));
    Ok(())
}

struct Keeps(Mutex<Option<tokio::sync::oneshot::Sender<ExecutionCancellation>>>);

impl Middleware for Keeps {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        cancellation: ExecutionCancellation,
    ) -> Result<Response> {
        self.0.lock().unwrap().take().unwrap().send(cancellation).unwrap();
        Ok(next.run(exchange).await)
    }
}

#[tokio::test]
async fn an_errors_status_is_known_although_its_body_never_ends() -> Result<()> {
    let stalls = Upstream::from_fn(UpstreamConfig::new("http://billing"), |_| async {
        let body = Body::from_stream(futures_util::stream::pending::<Result<Bytes>>());
        (StatusCode::INTERNAL_SERVER_ERROR, Response::new(body)).into_response()
    })?;
    let error = stalls.get("/").timeout(ms(2000)).send(&never()).await.unwrap_err();
    assert_eq!(
        error.downcast_ref().and_then(UpstreamError::status),
        Some(StatusCode::INTERNAL_SERVER_ERROR)
    );
    let from_file =
        real("http://a", |config| _ = config.headers.insert("key_file".into(), "/run/key".into()))
            .await;
    assert!(from_file.unwrap_err().to_string().contains("HEADERS_FILE"));
    Ok(())
}
