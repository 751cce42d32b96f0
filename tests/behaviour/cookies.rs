use lily::CookieKey;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};

#[controller]
struct Jar;

#[controller("/", group = "cookies")]
impl Jar {
    #[get("/read")]
    async fn read(&self, cookies: Cookies) -> String {
        ["a", "b", "c"].map(|name| cookies.get(name).unwrap_or_default()).join("|")
    }

    #[post("/set")]
    async fn set(&self, cookies: Cookies) {
        cookies.set(("a", "x; Domain=evil.example\r\nb: c"));
    }

    #[post("/trusting")]
    #[cors(Cors::new().allow_origins(["https://shop.example"]).allow_credentials())]
    async fn trusting(&self, _: Cookies) {}

    #[post("/public")]
    #[cors(Cors::new().allow_any_origin())]
    async fn public(&self, _: Cookies) {}

    #[post("/remove")]
    async fn remove(&self, cookies: Cookies) -> Result<()> {
        cookies.remove("a");
        Err(Error::unauthorized("The session is over."))
    }

    #[post("/secure")]
    async fn secure(&self, signed: SignedCookies, private: PrivateCookies) {
        signed.set(("a", "readable"));
        private.set(("b", "hidden"));
    }

    #[get("/secure")]
    async fn read_secure(&self, signed: SignedCookies, private: PrivateCookies) -> String {
        [signed.get("a"), private.get("b"), signed.get("c")]
            .map(Option::unwrap_or_default)
            .join("|")
    }
}

async fn start(protocol: Protocol) -> Served {
    Served::start(protocol, app("cookies").instance(Arc::new(CookieKey::new([7; 32]).unwrap())))
        .await
}

#[tokio::test]
async fn cookies_are_read_from_every_header_and_a_malformed_one_spoils_no_other() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = start(protocol).await;
        let lines: [&[u8]; 3] =
            [b"junk; a=1;;=; x=\xff", b"y=%ff; b=two%20words", b"c=3; a=second"];
        let head =
            lines.iter().fold(request("GET /read"), |head, line| head.header("cookie", *line));
        assert_eq!(served.client().await.send(head, "").await.text().await, "1|two words|3");
        served.stop().await;
    }
}

#[tokio::test]
async fn a_cookie_has_safe_flags_and_its_value_stays_data() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    let reply = client.call("POST /set").await;
    let (pair, flags) = reply.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert_eq!(flags, "HttpOnly; SameSite=Lax; Secure; Path=/");
    let echoed = client.get_with("/read", "cookie", pair).await.text().await;
    assert_eq!(echoed, "x; Domain=evil.example\r\nb: c||");

    let reply = client.call("POST /remove").await;
    assert!(
        reply
            .header("set-cookie")
            .is_some_and(|line| line.starts_with("a=;") && line.contains("Max-Age=0"))
    );
    reply.problem(401).await;
    served.stop().await;
}

#[tokio::test]
async fn a_secured_cookie_that_was_changed_or_renamed_is_absent() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    let reply = client.call("POST /secure").await;
    let pairs = reply.headers().get_all("set-cookie").iter();
    let pairs = pairs.map(|line| line.to_str().unwrap().split(';').next().unwrap());
    let genuine = pairs.map(|pair| format!("; {pair}")).collect::<String>();
    assert!(genuine.contains("readable") && !genuine.contains("hidden"), "{genuine}");
    for (cookies, expected) in [
        (genuine.clone(), "readable|hidden|"),
        (genuine.replace("readable", "writable"), "|hidden|"),
        (genuine.replace("; a=", "; c="), "|hidden|"),
        ("a=readable; b=hidden".to_owned(), "||"),
    ] {
        assert_eq!(client.get_with("/secure", "cookie", &cookies).await.text().await, expected);
    }
    served.stop().await;
}

#[tokio::test]
async fn secured_cookies_need_a_long_secret_that_no_message_shows() {
    let error = app("cookies").build().await.unwrap_err().to_string();
    assert!(error.contains("cookies") && error.contains("secret"), "{error}");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[cookies]\nsecret = \"hunter2\"").unwrap();
    let error = app("cookies").config_file(file.path()).build().await.unwrap_err().to_string();
    assert!(error.contains("32 bytes") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn another_site_cannot_change_anything_through_a_route_that_takes_cookies() {
    let (shop, evil) = (("origin", "https://shop.example"), ("origin", "https://evil.example"));
    let site = |site| ("sec-fetch-site", site);
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = start(protocol).await;
        for (line, headers, status) in [
            ("POST /set", &[][..], 204),
            ("POST /set", &[site("same-origin"), evil], 204),
            ("POST /set", &[("origin", "http://LocalHost")], 204),
            ("POST /set", &[site("cross-site"), evil], 403),
            ("POST /set", &[site("same-site"), shop], 403),
            ("POST /set", &[evil], 403),
            ("POST /set", &[("origin", "null")], 403),
            ("GET /read", &[site("cross-site"), evil], 200),
            ("POST /trusting", &[site("cross-site"), shop], 204),
            ("POST /trusting", &[site("cross-site"), evil], 403),
            ("POST /public", &[site("cross-site"), evil], 403),
        ] {
            let head = headers
                .iter()
                .fold(request(line), |head, (name, value)| head.header(*name, *value));
            assert_eq!(
                served.client().await.send(head, "").await.status(),
                status,
                "{line} {headers:?}"
            );
        }
        served.stop().await;
    }
}
