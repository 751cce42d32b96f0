use lily::prelude::*;
use lily::{FromRequest, Needs};
use lily_tests::{Protocol, Served, app, request};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize, Serialize)]
struct Search {
    text: String,
    page: Option<u32>,
    tag: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    quantity: u32,
}

#[service(group = "extractors")]
struct Greeting {
    #[init("hello")]
    word: &'static str,
}

struct Greeted(String);

impl FromRequest for Greeted {
    fn declare(needs: &mut Needs) {
        Service::<Greeting>::declare(needs);
    }

    async fn from_request(request: &mut Request) -> Result<Self> {
        let greeting = Service::<Greeting>::from_request(request).await?;
        Ok(Self(format!("{} {}", greeting.word, request.peer_addr().unwrap().ip())))
    }
}

struct Undeclared;

impl FromRequest for Undeclared {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Service::<Greeting>::from_request(request).await.map(|_| Self)
    }
}

#[controller]
struct Echo;

#[controller("/", group = "extractors")]
impl Echo {
    #[get("/search")]
    async fn search(&self, Query(search): Query<Search>) -> Json<Search> {
        Json(search)
    }

    #[post("/order")]
    async fn order(&self, Json(order): Json<Order>, request: &Request) -> Json<Order> {
        assert_eq!(request.method(), "POST");
        Json(order)
    }

    #[post("/any")]
    async fn any(&self, Json(value): Json<serde_json::Value>) -> Json<serde_json::Value> {
        Json(value)
    }

    #[get("/own")]
    async fn own(&self, Greeted(text): Greeted) -> String {
        text
    }

    #[get("/undeclared")]
    async fn undeclared(&self, _: Undeclared) {}
}

#[tokio::test]
async fn a_query_is_parsed_or_names_its_wrong_field() {
    let served = Served::start(Protocol::Http1, app("extractors")).await;
    let mut client = served.client().await;
    for (query, expected) in [
        ("text=a+b%26", json!({"text": "a b&", "page": null, "tag": []})),
        ("text=&page=", json!({"text": "", "page": null, "tag": []})),
        ("tag=a&text=x&page=2", json!({"text": "x", "page": 2, "tag": ["a"]})),
        ("tag=a&text=x&tag=b", json!({"text": "x", "page": null, "tag": ["a", "b"]})),
    ] {
        assert_eq!(client.call(&format!("GET /search?{query}")).await.json().await, expected);
    }
    for (query, field) in
        [("text=a&page=two", "page"), ("page=1", "text"), ("text=a&text=b", "text")]
    {
        let problem = client.call(&format!("GET /search?{query}")).await.problem(400).await;
        assert_eq!(problem["errors"][0]["field"], field, "{query}");
    }
    served.stop().await;
}

#[tokio::test]
async fn json_is_accepted_as_real_clients_send_it() {
    let order = r#"{"lines":[{"quantity":1}]}"#;
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = Served::start(protocol, app("extractors")).await;
        let mut client = served.client().await;
        for (content_type, body) in [
            ("application/json", order.to_owned()),
            ("Application/JSON; charset=utf-8", order.to_owned()),
            ("application/json ;", order.to_owned()),
            ("application/merge-patch+json", order.to_owned()),
            ("application/json", format!("\u{feff}\r\n{order}\r\n\r\n")),
        ] {
            let reply = client
                .send(request("POST /order").header("content-type", content_type), body)
                .await;
            assert_eq!(reply.header("content-type"), Some("application/json"), "{content_type}");
            assert_eq!(reply.text().await, order);
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn wrong_json_is_refused_with_its_cause() {
    let served = Served::start(Protocol::Http1, app("extractors")).await;
    let mut client = served.client().await;
    let post = |target: &str| {
        request(&format!("POST {target}")).header("content-type", "application/json")
    };

    let deep = r#"{"lines":[{"quantity":1},{"quantity":2},{"quantity":"three"}]}"#;
    let problem = client.send(post("/order"), deep).await.problem(422).await;
    assert_eq!(problem["errors"][0]["field"], "lines[2].quantity");
    let problem = client.send(post("/order"), r#"{"lines":[{}]}"#).await.problem(422).await;
    assert_eq!(problem["errors"][0]["field"], "lines[0].quantity");

    let whole = r#"{"lines":[{"quantity":4.00}],"note":"\"1.0"}"#;
    assert!(client.send(post("/order"), whole).await.status().is_success());
    client.send(post("/order"), r#"{"lines":[{"quantity":4.01}]}"#).await.problem(422).await;

    let long = format!(r#"{{"lines":"{}"}}"#, "é".repeat(100_000));
    assert!(client.send(post("/order"), long).await.problem(422).await.to_string().len() < 1000);

    for (body, cause) in [
        (&b"{\n  \"lines\": [,]}"[..], "line 2 column 13"),
        (b"", "line 1 column 0"),
        (br#"{"lines":"wrong, and cut"#, "EOF"),
        (br#"{"lines":[]} more"#, "trailing characters"),
        (b"\xff\xfe{\0}\0", "UTF-8"),
    ] {
        let problem = client.send(post("/order"), body).await.problem(400).await;
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    client.send(post("/any"), nested).await.problem(400).await;

    for head in
        [request("POST /order"), request("POST /order").header("content-type", "text/plain")]
    {
        let problem = served.client().await.send(head, "{}").await.problem(415).await;
        assert_eq!(problem["errors"][0]["field"], "Content-Type");
    }
    served.stop().await;
}

#[tokio::test]
async fn an_extractor_of_the_users_gets_only_the_services_that_it_declared() {
    let served = Served::start(Protocol::Http1, app("extractors")).await;
    assert_eq!(served.fetch("GET /own").await, (200, "hello 127.0.0.1".to_owned()));
    assert_eq!(served.fetch("GET /undeclared").await.0, 500);
    served.stop().await;
}
