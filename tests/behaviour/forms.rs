use lily::headers::{ContentLength, UserAgent};
use lily::prelude::*;
use lily_tests::{Client, Protocol, Reply, Served, app, request};
use serde::{Deserialize, Serialize};
use serde_json::json;

const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Deserialize, Serialize)]
struct Pizza {
    name: String,
    size: Option<u32>,
    topping: Vec<String>,
}

type Lists = std::collections::BTreeMap<String, Vec<String>>;

#[derive(Deserialize, Serialize)]
struct Kinds {
    is_hot: bool,
    crust: Option<Crust>,
    note: Option<String>,
    #[serde(flatten)]
    rest: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
enum Crust {
    Thin,
}

#[controller]
struct Orders;

#[controller("/", group = "forms")]
impl Orders {
    #[post("/form")]
    async fn form(&self, Form(pizza): Form<Pizza>) -> Json<Pizza> {
        Json(pizza)
    }

    #[post("/optional/form")]
    async fn optional_form(&self, pizza: Option<Form<Pizza>>) -> String {
        pizza.map_or("none".to_owned(), |Form(pizza)| pizza.name)
    }

    #[post("/optional/json")]
    async fn optional_json(&self, number: Option<Json<u32>>) -> String {
        format!("{:?}", number.map(|Json(number)| number))
    }

    #[post("/pairs")]
    async fn pairs(&self, Form(pairs): Form<Vec<(String, String)>>) -> Json<Vec<(String, String)>> {
        Json(pairs)
    }

    #[post("/lists")]
    async fn lists(&self, Form(lists): Form<Lists>) -> Json<Lists> {
        Json(lists)
    }

    #[post("/prices")]
    async fn prices(&self, Form(prices): Form<std::collections::BTreeMap<u32, f32>>) -> String {
        format!("{prices:?}")
    }

    #[post("/kinds")]
    async fn kinds(&self, Form(kinds): Form<Kinds>) -> Json<Kinds> {
        Json(kinds)
    }

    #[get("/agent")]
    async fn agent(&self, Header(agent): Header<UserAgent>) -> String {
        agent.to_string()
    }

    #[get("/since")]
    async fn since(&self, since: Option<Header<lily::headers::IfModifiedSince>>) -> String {
        since.is_some().to_string()
    }

    #[post("/length")]
    async fn length(&self, Header(length): Header<ContentLength>) -> String {
        length.0.to_string()
    }

    #[get("/address")]
    async fn address(&self, ClientIp(address): ClientIp) -> String {
        address.to_string()
    }
}

async fn post(client: &mut Client, path: &str, media_type: &str, body: &str) -> Reply {
    let head = request(&format!("POST {path}")).header("content-type", media_type);
    client.send(head, body.to_owned()).await
}

#[tokio::test]
async fn a_form_is_read_as_browsers_and_files_send_it() {
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let served = Served::start(protocol, app("forms")).await;
        let mut client = served.client().await;
        let plain = json!({"name": "Già 1", "size": null, "topping": []});
        for (media_type, body, expected) in [
            (FORM, "name=Gi%C3%A0+1&size=", &plain),
            (FORM, "\u{feff}name=Già 1\r\n", &plain),
            ("Application/X-WWW-Form-Urlencoded; charset=UTF-8", "name=Gi%C3%A0+1", &plain),
            (FORM, "topping=a&name=&size=2", &json!({"name": "", "size": 2, "topping": ["a"]})),
            (
                FORM,
                "topping=a&name=&topping=b",
                &json!({"name": "", "size": null, "topping": ["a", "b"]}),
            ),
        ] {
            assert_eq!(&post(&mut client, "/form", media_type, body).await.json().await, expected);
        }
        served.stop().await;
    }
}

#[tokio::test]
async fn a_wrong_form_is_refused_with_its_cause() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let mut client = served.client().await;
    for (body, field) in [("name=a&size=big", "size"), ("size=1", "name"), ("", "name")] {
        let problem = post(&mut client, "/form", FORM, body).await.problem(422).await;
        assert_eq!(problem["errors"][0]["field"], field, "{body}");
    }
    post(&mut client, "/form", "application/json", "{}").await.problem(415).await;
    post(&mut client, "/form", FORM, "name=%E0").await.problem(400).await;
    let problem = post(&mut client, "/form", FORM, &"a=&".repeat(100_000)).await.problem(413).await;
    assert_eq!(problem["detail"], "The form has more than 1000 fields.");
    served.stop().await;
}

#[tokio::test]
async fn an_optional_value_may_be_absent_but_not_wrong() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let mut client = served.client().await;
    assert_eq!(client.call("POST /optional/form").await.text().await, "none");
    assert_eq!(post(&mut client, "/optional/form", FORM, "name=a").await.text().await, "a");
    post(&mut client, "/optional/form", FORM, "size=a").await.problem(422).await;

    let json = "application/json";
    assert_eq!(post(&mut client, "/optional/json", json, "").await.text().await, "None");
    assert_eq!(post(&mut client, "/optional/json", json, "1").await.text().await, "Some(1)");
    post(&mut client, "/optional/json", json, "[").await.problem(400).await;

    assert_eq!(client.call("GET /since").await.text().await, "false");
    let date = "Sat, 02 Jan 2027 08:00:00 GMT";
    assert_eq!(client.get_with("/since", "if-modified-since", date).await.text().await, "true");
    client.get_with("/since", "if-modified-since", "soon").await.problem(400).await;
    served.stop().await;
}

#[tokio::test]
async fn a_typed_header_is_parsed_or_named() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let mut client = served.client().await;
    assert_eq!(client.get_with("/agent", "User-Agent", "probe/1").await.text().await, "probe/1");
    assert_eq!(client.send(request("POST /length"), "four").await.text().await, "4");
    let problem = client.call("GET /agent").await.problem(400).await;
    assert_eq!(problem["errors"], json!([{"field": "user-agent", "detail": "is missing"}]));
    served.stop().await;
}

#[tokio::test]
async fn the_clients_address_is_taken_only_from_trusted_proxies() {
    let trusted = ["127.0.0.1", "10.0.0.0/8"];
    for (proxies, lines, expected) in [
        (&[][..], &["203.0.113.7"][..], "127.0.0.1"),
        (&["10.0.0.0/8"], &["203.0.113.7"], "127.0.0.1"),
        (&trusted, &[], "127.0.0.1"),
        (&trusted, &["<junk>, 198.51.100.1, 203.0.113.7 ,10.1.1.1"], "203.0.113.7"),
        (&trusted, &["198.51.100.1", "203.0.113.7:4711", "::ffff:10.1.1.1"], "203.0.113.7"),
        (&trusted, &["[2001:db8::1]:443"], "2001:db8::1"),
        (&trusted, &["203.0.113.7, unknown, 10.1.1.1"], "10.1.1.1"),
    ] {
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let proxies = proxies.iter().map(ToString::to_string).collect();
            let builder = app("forms").settings(move |s| s.server.trusted_proxies = proxies);
            let served = Served::start(protocol, builder).await;
            let head = lines
                .iter()
                .fold(request("GET /address"), |head, line| head.header("x-forwarded-for", *line));
            assert_eq!(
                served.client().await.send(head, "").await.text().await,
                expected,
                "{lines:?}"
            );
            served.stop().await;
        }
    }
    let builder = app("forms").settings(|s| s.server.trusted_proxies = vec!["proxy".into()]);
    assert!(builder.build().await.unwrap_err().to_string().contains("trusted_proxies"));
}

#[tokio::test]
async fn any_text_is_split_and_decoded_as_another_parser_does() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let (mut client, mut random) = (served.client().await, fastrand::Rng::with_seed(7));
    let parts = [
        "a", "b", "ab", "é", "=", "=", "&", "&", "+", "%", "%x", "%26", "%3d", "%2B", "%C3%A9",
        "%25",
    ];
    for _ in 0..500 {
        // No hexadecimal pair may follow a bare `%`, since that could decode to what is not UTF-8.
        let text: String = (0..random.usize(..24)).map(|_| random.choice(parts).unwrap()).collect();
        let text = text.replace("%a", "%z").replace("%b", "%z");
        let pairs: Vec<(String, String)> = serde_html_form::from_str(&text).unwrap();
        let lists: Lists = serde_html_form::from_str(&text).unwrap();
        assert_eq!(
            post(&mut client, "/pairs", FORM, &text).await.json().await,
            json!(pairs),
            "{text}"
        );
        assert_eq!(
            post(&mut client, "/lists", FORM, &text).await.json().await,
            json!(lists),
            "{text}"
        );
    }
}

#[tokio::test]
async fn inputs_are_read_as_a_browser_sends_them_and_a_single_one_only_once() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let mut client = served.client().await;
    for (body, expected) in [
        ("is_hot=on&crust=&note=", json!({ "is_hot": true, "crust": null, "note": null })),
        (
            "x=1&is_hot=False&crust=Thin",
            json!({ "is_hot": false, "crust": "Thin", "note": null, "x": "1" }),
        ),
    ] {
        assert_eq!(post(&mut client, "/kinds", FORM, body).await.json().await, expected);
    }
    for (body, field) in [
        ("is_hot=on&is_hot=maybe", "is_hot"),
        ("is_hot=on&note=a&note=b", "note"),
        ("is_hot=on&crust=Deep", "crust"),
    ] {
        let problem = post(&mut client, "/kinds", FORM, body).await.problem(422).await;
        assert_eq!(problem["errors"][0]["field"], field, "{problem}");
    }
}

#[tokio::test]
async fn a_key_can_be_a_number_and_a_number_must_be_finite() {
    let served = Served::start(Protocol::Http1, app("forms")).await;
    let mut client = served.client().await;
    assert_eq!(
        post(&mut client, "/prices", FORM, "10=0.5&9=2").await.text().await,
        "{9: 2.0, 10: 0.5}"
    );
    for body in ["1=NaN", "1=inf", "one=1"] {
        post(&mut client, "/prices", FORM, body).await.problem(422).await;
    }
}
