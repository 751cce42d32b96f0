//! The requests that are sent, and the answers that every side owes them.

use std::sync::LazyLock;

use workload::catalog;
use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING};
use workload::search::SEARCH;
use workload::session::Algorithm::{self, ES256, HS256, RS256};

use crate::client::{Header, Request};
use crate::fixtures::{LARGE_FILE, SMALL_FILE};
use crate::load::Load;
use crate::probe::{Body, Probe};
use crate::tokens::users;

pub struct Workload {
    pub name: &'static str,
    /// The app that the servers are told to serve.
    pub app: &'static str,
    pub load: Load,
    pub measured: Probe,
    /// Never timed: these prove that no side is fast because it skips a step.
    pub checked: Vec<Probe>,
    /// If there is one, the waves send its requests in turn, in place of the measured one.
    pub mix: Option<LazyLock<Vec<Request>, Mix>>,
}

type Mix = Box<dyn FnOnce() -> Vec<Request>>;

impl Workload {
    pub fn needs_postgres(&self) -> bool {
        matches!(self.app, "database" | "sqlx" | "service-sqlx" | "service-deadpool")
    }
}

/// The users whose tokens come again and again.
pub const USERS: usize = 1000;
/// More than Lily remembers, so that each token is new to it when its turn comes again.
const STRANGERS: usize = 24_000;

const JSON: Header = ("content-type", "application/json");
const ORIGIN: Header = ("origin", ALLOWED_ORIGIN);
const TOKEN: Header = ("authorization", "Bearer token-of-ada");
const ALLOW_ORIGIN: Header = ("access-control-allow-origin", ALLOWED_ORIGIN);
const FRAMING: Header = (NO_FRAMING.name, NO_FRAMING.value);
const SNIFFING: Header = (NO_SNIFFING.name, NO_SNIFFING.value);
const REFERRER: Header = (NO_REFERRER.name, NO_REFERRER.value);

const ORDER: &str = concat!(
    r#"{"customer":"Charles Babbage","note":"Leave the parcel with the porter at the library gate.","lines":["#,
    r#"{"sku":"TEA-ASSAM","quantity":4,"cents":1250},"#,
    r#"{"sku":"CUP-CHINA","quantity":6,"cents":899},"#,
    r#"{"sku":"POT-STONEWARE-LARGE","quantity":1,"cents":4500}]}"#,
);
const _: () = assert!(ORDER.len() == 250);

const QUOTE: &str = r#"{
    "tenant": "acme",
    "id": 4711,
    "clerk": "Ada",
    "customer": "Charles Babbage",
    "note": "Leave the parcel with the porter at the library gate.",
    "currency": "EUR",
    "total_cents": 13242
}"#;
const FOUND: &str = r#"{"text":"green tea & biscuits","page":3,"size":50,"sort":"price","in_stock":true,"country":"DE"}"#;

/// What a browser adds to a script's request.
const BROWSER: [Header; 12] = [
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    ("accept", "application/json, text/plain, */*"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9,de;q=0.8"),
    ("cookie", "theme=dark; consent=necessary; visit=3f9c2a71d04b4e6fa8c5"),
    ("priority", "u=1, i"),
    ("referer", "https://shop.example/basket"),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("sec-fetch-dest", "empty"),
    ("sec-fetch-mode", "cors"),
    ("sec-fetch-site", "same-site"),
];

pub fn named(name: &str) -> Workload {
    all().into_iter().find(|workload| workload.name == name).expect("a workload's name")
}

pub fn all() -> Vec<Workload> {
    use Load::{Events, Fresh, H2load, Headline, Messages, Pipelined, Single, Waves};
    let new = |name, app, load, measured| Workload {
        name,
        app,
        load,
        measured,
        checked: Vec::new(),
        mix: None,
    };
    let get = |line, body| Probe::new(Request::new(line, &[], ""), body);
    let with = |mut probe: Probe, headers: &[Header]| {
        probe.request.headers.extend(headers);
        probe
    };
    let echo = |bytes| {
        let json = catalog::json(bytes).leak();
        Probe::new(Request::new("POST /echo", &[JSON], json), Body::Json(json))
    };
    let compressed = |coding| Probe {
        headers: vec![("content-encoding", coding)],
        ..with(get("GET /catalog", Body::Length(1000..=40_000)), &[("accept-encoding", coding)])
    };
    let file = |line, length| get(line, Body::Length(length..=length));
    let account = |line| get(line, Body::Json(r#"{"id":4711,"name":"Ada 4711"}"#));
    let form = Request::new(
        "POST /search",
        &[("content-type", "application/x-www-form-urlencoded")],
        SEARCH,
    );
    let upload = Request::new("POST /upload", &[], "x".repeat(100_000_000).leak());
    let refused = |probe, status| Probe { status: status..=status, body: Body::Any, ..probe };
    let stamped = Probe { headers: vec![FRAMING], absent: Vec::new(), ..greeting() };
    vec![
        new("json", "json", Headline, greeting()),
        Workload {
            checked: vec![no_token(), other_origin(), preflight()],
            ..new("api", "api", Headline, quote())
        },
        service("service-sqlx", "service-sqlx", USERS),
        service("service-deadpool", "service-deadpool", USERS),
        service("service-new", "service-deadpool", STRANGERS),
        new("pipelined", "json", Pipelined, greeting()),
        new("json-browser", "json", Waves, with(greeting(), &BROWSER)),
        new("api-browser", "api", Waves, with(quote(), &BROWSER)),
        new("json-tls", "json", H2load { is_http2: false }, greeting()),
        new("api-tls", "api", H2load { is_http2: false }, quote()),
        new("json-h2", "json", H2load { is_http2: true }, greeting()),
        new("api-h2", "api", H2load { is_http2: true }, quote()),
        new("api-h2-browser", "api", H2load { is_http2: true }, with(quote(), &BROWSER)),
        new("echo-100kb", "bodies", Single { times: 40 }, echo(100_000)),
        new("echo-5mb", "bodies", Single { times: 1 }, echo(5_000_000)),
        new(
            "query",
            "bodies",
            Waves,
            get(format!("GET /search?{SEARCH}").leak(), Body::Json(FOUND)),
        ),
        new("form", "bodies", Waves, Probe::new(form, Body::Json(FOUND))),
        // With no body, since actix-web closes a connection that has one unread.
        new(
            "refused",
            "api",
            Waves,
            Probe { request: Request { body: "", ..no_token().request }, ..no_token() },
        ),
        new("not-found", "json", Waves, refused(get("GET /missing", Body::Any), 404)),
        new("routes", "routes", Waves, get("GET /area31/things14/4711", Body::Json("4711"))),
        new("middleware", "middleware", Waves, stamped),
        new("scoped", "scoped", Waves, greeting()),
        new("connect", "json", Fresh, greeting()),
        new("upload", "bodies", Single { times: 2 }, Probe::new(upload, Body::Json("100000000"))),
        new("small-file", "bodies", Waves, file("GET /files/small.css", SMALL_FILE)),
        new("large-file", "bodies", Single { times: 10 }, file("GET /files/large.bin", LARGE_FILE)),
        new("gzip", "compression", Single { times: 10 }, compressed("gzip")),
        new("brotli", "compression", Single { times: 10 }, compressed("br")),
        new(
            "script",
            "scripts",
            Waves,
            Probe {
                request: Request { target: "/files/script.js", ..compressed("br").request },
                ..compressed("br")
            },
        ),
        new("sse", "bodies", Events, Probe { status: 200..=204, ..get("POST /news", Body::Any) }),
        new("websocket", "bodies", Messages, get("GET /socket", Body::Any)),
        signed_in("jwt", "jwt", HS256, USERS),
        signed_in("rs256", "rs256", RS256, USERS),
        signed_in("rs256-new", "rs256", RS256, STRANGERS),
        signed_in("es256", "es256", ES256, USERS),
        signed_in("es256-new", "es256", ES256, STRANGERS),
        new("upstream", "upstream", Waves, greeting()),
        new("access-log", "logged", Waves, greeting()),
        new("otlp", "traced", Waves, greeting()),
        new("postgres-query", "database", Headline, account("GET /accounts/4711")),
        new("postgres-transaction", "database", Headline, account("POST /accounts/4711")),
        new("sqlx-query", "sqlx", Headline, account("GET /accounts/4711")),
        new("sqlx-transaction", "sqlx", Headline, account("POST /accounts/4711")),
    ]
}

fn signed_in(
    name: &'static str,
    app: &'static str,
    algorithm: Algorithm,
    count: usize,
) -> Workload {
    let me = |headers: &[Header]| Request::new("GET /me", headers, "");
    let ada = Probe::new(
        me(&[users(algorithm).next().unwrap()]),
        Body::Json(r#"{"sub":"ada","roles":["clerk"]}"#),
    );
    let checked = vec![Probe { status: 401..=401, ..Probe::new(me(&[]), Body::Any) }];
    let mix: Mix =
        Box::new(move || users(algorithm).take(count).map(|token| me(&[token])).collect());
    Workload { name, app, load: Load::Waves, measured: ada, checked, mix: Some(LazyLock::new(mix)) }
}

fn service(name: &'static str, app: &'static str, count: usize) -> Workload {
    let request = |line: String, token: Header, body: &'static str| {
        Request::new(
            line.leak(),
            &[&BROWSER[..], &[token, JSON][..if str::is_empty(body) { 1 } else { 2 }]].concat(),
            body,
        )
    };
    let read = move |id: usize, token, limit| {
        request(format!("GET /accounts/{id}?country=DE&limit={limit}"), token, "")
    };
    let write = move |id: usize, token, body| request(format!("POST /accounts/{id}"), token, body);
    let sale = r#"{"note":"Leave the parcel with the porter at the library gate.","cents":1250}"#;
    let (ada, account) =
        (users(RS256).next().unwrap(), Body::Json(r#"{"id":4711,"name":"Ada 4711"}"#));
    let refused = |request, status| Probe { status, ..Probe::new(request, Body::Any) };
    let checked = vec![
        Probe::new(write(4711, ada, sale), account.clone()),
        refused(read(4711, users(ES256).next().unwrap(), 20), 401..=401),
        refused(read(4711, ada, 101), 400..=422),
        refused(write(4711, ada, r#"{"note":"","cents":1}"#), 400..=422),
    ];
    let one =
        move |(id, token)| if id % 10 == 0 { write(id, token, sale) } else { read(id, token, 20) };
    let mix: Mix =
        Box::new(move || (1..=USERS).cycle().take(count).zip(users(RS256)).map(one).collect());
    let measured = Probe::new(read(4711, ada, 20), account);
    Workload { name, app, load: Load::Waves, measured, checked, mix: Some(LazyLock::new(mix)) }
}

fn greeting() -> Probe {
    Probe {
        headers: vec![JSON],
        absent: vec![FRAMING.0, SNIFFING.0, REFERRER.0, "vary"],
        ..Probe::new(
            Request::new("GET /json", &[], ""),
            Body::Json(r#"{"message": "Hello, World!"}"#),
        )
    }
}

fn order(headers: &[Header]) -> Request {
    Request::new("POST /tenants/acme/orders/4711?currency=EUR", headers, ORDER)
}

fn quote() -> Probe {
    let headers = vec![JSON, ALLOW_ORIGIN, FRAMING, SNIFFING, REFERRER];
    Probe { headers, ..Probe::new(order(&[ORIGIN, TOKEN, JSON]), Body::Json(QUOTE)) }
}

fn no_token() -> Probe {
    let headers = vec![ALLOW_ORIGIN, FRAMING, SNIFFING, REFERRER];
    Probe { status: 401..=401, headers, ..Probe::new(order(&[ORIGIN, JSON]), Body::Any) }
}

fn other_origin() -> Probe {
    let request = order(&[("origin", "https://other.example"), TOKEN, JSON]);
    // CORS allows either refusing it or leaving that to the browser.
    Probe { status: 200..=403, absent: vec![ALLOW_ORIGIN.0], ..Probe::new(request, Body::Any) }
}

fn preflight() -> Probe {
    let asked = [
        ORIGIN,
        ("access-control-request-method", "POST"),
        ("access-control-request-headers", "authorization,content-type"),
    ];
    let request = Request { method: "OPTIONS", body: "", ..order(&asked) };
    Probe { status: 200..=299, headers: vec![ALLOW_ORIGIN], ..Probe::new(request, Body::Any) }
}
