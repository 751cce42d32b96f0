//! One request head for the application, whichever protocol, proxy or spelling it came through.

use lily::headers::Host;
use lily::http::{self, HeaderValue};
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, eventually, request};
use tokio::net::TcpStream;

#[controller]
struct Heads;

#[controller("/", group = "heads")]
impl Heads {
    #[get("/host")]
    async fn host(&self, Header(host): Header<Host>, request: &Request) -> String {
        format!("{host} {}", request.uri())
    }

    #[get("/cookies")]
    async fn cookies(&self, request: &Request) -> Vec<u8> {
        request.headers()["cookie"].as_bytes().to_vec()
    }

    #[post("/whole")]
    async fn whole(&self, body: Bytes) -> Bytes {
        body
    }

    #[post("/echo")]
    async fn echo(&self, body: BodyStream) -> Streaming {
        Streaming::new(body)
    }

    #[post("/login")]
    async fn login(&self, _: Cookies) {}

    #[get("/users/@me")]
    async fn me(&self) -> &'static str {
        "me"
    }

    #[get("/users/{name}")]
    async fn user(&self, name: String) -> String {
        name
    }

    #[get("/socket")]
    async fn socket(&self, upgrade: WebSocketUpgrade) -> Response {
        upgrade.accept(async |_| Ok(()))
    }
}

async fn status(served: &Served, head: &str) -> String {
    let answer = served.raw().await.send(format!("{head}\r\n\r\n")).await.until("\r\n").await;
    answer.split(' ').nth(1).unwrap().to_owned()
}

async fn http2(served: &Served) -> h2::client::SendRequest<Bytes> {
    let (client, connection) =
        h2::client::handshake(TcpStream::connect(served.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    client
}

#[tokio::test]
async fn a_request_must_name_one_host() {
    let served = Served::start(Protocol::Http1, app("heads")).await;
    for (head, expected) in [
        ("HTTP/1.1", "400"),
        ("HTTP/1.1\r\nhost: a\r\nhost: a", "400"),
        ("HTTP/1.1\r\nhost:", "400"),
        ("HTTP/1.1\r\nhost: a b", "400"),
        ("HTTP/1.1\r\nhost: a/b", "400"),
        ("HTTP/1.1\r\nhost: ada@a", "400"),
        ("HTTP/1.1\r\nhost: a:65536", "400"),
        ("HTTP/1.1\r\nhost: [::g]", "400"),
        ("HTTP/1.1\r\nhost: [::1]:80", "200"),
        ("HTTP/1.1\r\nhost: My_Shop.example.:8080", "200"),
        ("HTTP/1.0", "200"),
    ] {
        assert_eq!(status(&served, &format!("GET /users/ada {head}")).await, expected, "{head}");
    }
    let head = http::Request::get("http://a/host").header("host", "b").body(()).unwrap();
    assert_eq!(
        http2(&served).await.send_request(head, true).unwrap().0.await.unwrap().status(),
        400
    );
}

/// hyper drops the `Content-Length` before Lily sees the head, so there can be no 400.
#[tokio::test]
async fn with_two_framings_the_chunks_count_and_nothing_after_them_is_served() {
    let served = Served::start(Protocol::Http1, app("heads")).await;
    let mut raw = served.raw().await;
    let head = "POST /whole HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\ntransfer-encoding: chunked";
    raw.send(format!(
        "{head}\r\n\r\n2\r\nhi\r\n0\r\n\r\nGET /users/ada HTTP/1.1\r\nhost: a\r\n\r\n"
    ))
    .await;
    let (answers, _) = raw.rest().await;
    assert!(
        answers.ends_with("\r\n\r\nhi") && answers.matches("HTTP/1.1").count() == 1,
        "{answers}"
    );
}

#[tokio::test]
async fn the_host_and_the_target_are_the_same_on_each_protocol() {
    for protocol in Protocol::ALL {
        let served = Served::start(protocol, app("heads")).await;
        assert_eq!(served.fetch("GET /host?a=1").await.1, "localhost /host?a=1");
    }
    let served = Served::start(Protocol::Http1, app("heads")).await;
    served
        .raw()
        .await
        .send("GET http://a:81/host HTTP/1.1\r\nhost: b\r\n\r\n")
        .await
        .until("a:81 /host")
        .await;
}

#[tokio::test]
async fn cookies_that_http2_splits_are_one_header() {
    let served = Served::start(Protocol::Http2, app("heads")).await;
    let cookies: Vec<_> = (0..101).map(|number| format!("c{number}=1")).collect();
    let head =
        cookies.iter().fold(request("GET /cookies"), |head, cookie| head.header("cookie", cookie));
    assert_eq!(served.client().await.send(head, "").await.text().await, cookies.join("; "));
}

#[tokio::test]
async fn a_client_that_waits_is_asked_for_its_body_only_if_that_is_wanted() {
    let served = Served::start(Protocol::Http1, app("heads")).await;
    for (path, is_asked) in [("/whole", true), ("/echo", true), ("/nowhere", false)] {
        let mut raw = served.raw().await;
        raw.send(format!(
            "POST {path} HTTP/1.1\r\nhost: a\r\nexpect: 100-Continue\r\ncontent-length: 5\r\n\r\n"
        ))
        .await;
        assert_eq!(raw.until("\r\n\r\n").await.starts_with("HTTP/1.1 100"), is_asked, "{path}");
        if is_asked {
            assert!(raw.send("hello").await.until("hello").await.starts_with("HTTP/1.1 200"));
        }

        let head = http::Request::post(format!("http://a{path}")).header("expect", "100-continue");
        let (mut response, mut body) =
            http2(&served).await.send_request(head.body(()).unwrap(), false).unwrap();
        let first =
            eventually("a head", std::future::poll_fn(|cx| response.poll_informational(cx))).await;
        assert_eq!(
            first.and_then(Result::ok).is_some_and(|head| head.status() == 100),
            is_asked,
            "{path}"
        );
        if is_asked {
            body.send_data("hello".into(), true).unwrap();
            assert_eq!(response.await.unwrap().into_body().data().await.unwrap().unwrap(), "hello");
        }
    }
}

#[tokio::test]
async fn an_escaped_literal_matches_its_route() {
    let served = Served::start(Protocol::Http1, app("heads")).await;
    assert_eq!(served.fetch("GET /users/%40me").await.1, "me");
    assert_eq!(served.fetch("GET /users/%2540me").await.1, "%40me");
}

#[tokio::test]
async fn origins_are_compared_by_meaning_also_behind_a_proxy() {
    let handshake = "GET /socket HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                     sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
    let forwarded = "app:8080\r\nx-forwarded-host: other.example, board.example";
    let two_lines = "app\r\nx-forwarded-host: other.example\r\nx-forwarded-host: board.example";
    for (proxy, host, origin, expected) in [
        ("10.0.0.1", "board.example:443", "https://board.example", "101"),
        ("10.0.0.1", "Board.Example", "http://board.example:80", "101"),
        ("10.0.0.1", "[0:0::1]:81", "http://[::1]:81", "101"),
        ("10.0.0.1", "a", "https://listed.example:443", "101"),
        ("10.0.0.1", "board.example:443", "http://board.example", "403"),
        ("10.0.0.1", "board.example", "https://board.example:8443", "403"),
        ("10.0.0.1", forwarded, "https://board.example", "403"),
        ("127.0.0.1", forwarded, "https://board.example", "101"),
        ("127.0.0.1", forwarded, "https://other.example", "403"),
        ("127.0.0.1", two_lines, "https://other.example", "403"),
        ("127.0.0.1", "a\r\nx-forwarded-proto: http, https", "http://a", "403"),
        ("::ffff:127.0.0.0/104", forwarded, "https://board.example", "101"),
        ("127.0.0.1", "board.example\r\nx-forwarded-proto: https", "http://board.example", "403"),
    ] {
        let builder = app("heads").settings(|s| s.server.trusted_proxies = vec![proxy.to_owned()]);
        let cors = Cors::new().allow_origins(["https://Listed.example:0443"]);
        let served = Served::start(Protocol::Http1, builder.cors(cors)).await;
        let head = format!("{handshake}\r\nhost: {host}\r\norigin: {origin}");
        assert_eq!(status(&served, &head).await, expected, "{host} {origin}");
    }
}

#[tokio::test]
async fn a_browser_gets_the_fallback_page_beside_an_action_of_another_method() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("index.html"), "the page").unwrap();
    let builder = app("heads").files("/", Folder::new(folder.path()).fallback("index.html"));
    let served = Served::start(Protocol::Http1, builder).await;
    let mut client = served.client().await;
    assert_eq!(client.get_with("/login", "accept", "text/html").await.text().await, "the page");
    assert_eq!(client.get_with("/login", "accept", "application/json").await.status(), 405);
}

#[tokio::test]
async fn a_refused_preflight_has_its_routes_parameters() {
    let builder = app("heads").cors(Cors::new().allow_origins(["https://a.example"]));
    let builder = builder.map_errors(|_, request, mut response| {
        let name = HeaderValue::try_from(&*request.param("name").unwrap()).unwrap();
        response.headers_mut().insert("x-name", name);
        response
    });
    let served = Served::start(Protocol::Http1, builder).await;
    let head = request("OPTIONS /users/%61da/").header("origin", "https://b.example");
    let reply =
        served.client().await.send(head.header("access-control-request-method", "GET"), "").await;
    assert_eq!((reply.status().as_u16(), reply.header("x-name")), (403, Some("ada")));
}
