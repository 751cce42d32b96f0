use lily::CookieKey;
use lily::cookie::time::{Duration, OffsetDateTime};
use lily::prelude::*;
use lily_tests::{Protocol, Reply, Served, app, request, until};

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

    #[post("/expiring/{attribute}/{seconds}")]
    async fn expiring(
        &self,
        attribute: String,
        seconds: i64,
        signed: SignedCookies,
        private: PrivateCookies,
    ) {
        let (life, now) = (Duration::seconds(seconds), OffsetDateTime::now_utc());
        let limited = |pair| match attribute.as_str() {
            "max-age" => Cookie::build(pair).max_age(life),
            "expires" => Cookie::build(pair).expires(now + life),
            _ => Cookie::build(pair).max_age(life).expires(now - life),
        };
        signed.set(limited(("a", "1.readable")));
        private.set(limited(("b", "hidden")));
    }

    #[post("/move")]
    async fn relocate(&self, cookies: Cookies) -> Option<String> {
        cookies.set(("a", "replaced"));
        cookies.set(("a", "new"));
        cookies.remove(Cookie::build("a").path("/old"));
        cookies.remove(Cookie::build("a").domain("shop.example"));
        cookies.get("a")
    }

    #[get("/prefixed")]
    async fn prefixed(&self, cookies: Cookies) -> Option<String> {
        cookies.get("__Host-id")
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

/// The `Cookie` header that returns what a response has set.
fn echo(reply: &Reply) -> String {
    let lines = reply.headers().get_all("set-cookie").iter();
    let pairs = lines.map(|line| line.to_str().unwrap().split(';').next().unwrap());
    pairs.collect::<Vec<_>>().join("; ")
}

async fn opened(served: &Served, cookies: &str) -> String {
    served.client().await.get_with("/secure", "cookie", cookies).await.text().await
}

#[tokio::test]
async fn a_secured_cookie_is_absent_past_its_expiry() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    for (limit, expected) in [
        ("max-age/600", "1.readable|hidden|"),
        ("expires/600", "1.readable|hidden|"),
        ("both/600", "1.readable|hidden|"),
        ("max-age/0", "||"),
        ("expires/-5", "||"),
        ("both/-5", "||"),
    ] {
        let cookies = echo(&client.call(&format!("POST /expiring/{limit}")).await);
        assert_eq!(opened(&served, &cookies).await, expected, "{limit}");
    }
    let cookies = echo(&client.call("POST /expiring/max-age/1").await);
    until("the cookies to expire", async || opened(&served, &cookies).await == "||").await;
    served.stop().await;
}

#[tokio::test]
async fn a_cookies_expiry_can_be_neither_changed_nor_taken_off() {
    let served = start(Protocol::Http1).await;
    let cookies = echo(&served.client().await.call("POST /expiring/max-age/0").await);
    for (name, value) in cookies.split("; ").map(|pair| pair.split_once('=').unwrap()) {
        let rest = value.split_once('.').map_or(value, |(_, rest)| rest);
        for changed in [format!("9{value}"), rest.to_owned()] {
            assert_eq!(opened(&served, &format!("{name}={changed}")).await, "||", "{changed}");
        }
    }
    served.stop().await;
}

#[tokio::test]
async fn cookies_of_the_first_release_still_open_also_behind_a_false_one_of_their_name() {
    let served = start(Protocol::Http1).await;
    // Made by version 0.1.0 with this secret, and with a `Max-Age` that they do not hold.
    let released = "b=j2xJ5yuxPk1i0957FJr6K4Px5w74us%2FXonXXafJul2d7dw%3D%3D; \
        a=kdIrzbI6PMEjTfzk2ldVrQQbswH0mQ81QUnl0Zcuu1k%3D1.readable";
    assert_eq!(opened(&served, released).await, "1.readable|hidden|");
    assert_eq!(opened(&served, &format!("a=x; b=x; {released}")).await, "1.readable|hidden|");
    served.stop().await;
}

#[tokio::test]
async fn cookies_of_one_name_are_told_apart_by_path_and_domain() {
    let served = start(Protocol::Http1).await;
    let reply = served.client().await.call("POST /move").await;
    let lines = reply.headers().get_all("set-cookie").iter();
    let cookies: Vec<_> =
        lines.map(|line| Cookie::parse(line.to_str().unwrap().to_owned()).unwrap()).collect();
    let sent: Vec<_> =
        cookies.iter().map(|cookie| (cookie.value(), cookie.path(), cookie.domain())).collect();
    assert_eq!(
        sent,
        [("", Some("/old"), None), ("", Some("/"), Some("shop.example")), ("new", Some("/"), None)]
    );
    assert_eq!(reply.text().await, "new");
    served.stop().await;
}

#[tokio::test]
async fn an_escaped_host_prefix_is_no_prefix_with_any_allowed_version_of_the_parser() {
    let served = start(Protocol::Http1).await;
    let mut client = served.client().await;
    assert_eq!(client.get_with("/prefixed", "cookie", "__Host-id=1").await.text().await, "1");
    client.get_with("/prefixed", "cookie", "%5F%5FHost-id=1").await.problem(404).await;
    served.stop().await;

    let manifest = include_str!("../../Cargo.toml");
    let line = manifest.lines().find(|line| line.starts_with("cookie = ")).unwrap();
    let floor = line.split('"').nth(1).unwrap().split('.').map(|part| part.parse::<u32>().unwrap());
    assert!(floor.ge([0, 18, 4]), "{line}");
}
