//! JSON that serde buffers before it reads it: flattened structs, and tagged and untagged enums.

// The fields are read through `Debug`.
#![allow(dead_code)]

use std::collections::BTreeMap;

use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};
use serde::Deserialize;
use serde_json::Value;

#[validated]
#[derive(Debug, Deserialize)]
struct Tag(#[garde(length(max = 3))] String);

#[derive(Debug, Deserialize)]
struct Envelope {
    name: Tag,
}

#[validated]
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Choice<T> {
    Full { name: T, id: u32 },
    Wrapped { inner: Envelope },
    Plain { name: String },
}

#[validated]
#[derive(Debug, Deserialize)]
#[serde(tag = "kind")]
enum Partly {
    Full {
        name: Tag,
        id: u32,
    },
    #[serde(untagged)]
    Plain {
        name: String,
    },
}

#[derive(Debug, Deserialize)]
struct Page {
    limit: u32,
    from: u32,
}

#[validated]
#[derive(Debug, Deserialize)]
struct CheckedPage {
    limit: u32,
    from: u32,
}

#[validated]
#[derive(Debug, Deserialize)]
struct CheckedOuter<T> {
    #[serde(flatten)]
    page: Option<T>,
}

#[derive(Debug, Deserialize)]
struct PlainOuter {
    #[serde(flatten)]
    page: Option<CheckedPage>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum PlainChoice {
    Paged {
        #[serde(flatten)]
        page: CheckedPage,
    },
    Limited {
        limit: u32,
    },
}

#[validated]
#[derive(Debug, Deserialize)]
#[serde(tag = "kind")]
enum Shape {
    Dot {
        #[serde(default)]
        x: f32,
        y: std::option::Option<f32>,
    },
    Count {
        count: u32,
        extra: BTreeMap<String, Value>,
    },
}

#[derive(Debug, Deserialize)]
struct Big {
    number: u128,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Any {
    Choice(Tag, Choice<Tag>),
    Partly(Partly),
    Outer(CheckedOuter<Page>),
    OuterEnum(CheckedOuter<Shape>),
    Inner(PlainOuter),
    PlainChoice(Vec<PlainChoice>),
    Shape(Shape),
    Big(Big),
}

#[controller]
struct Echo;

#[controller("/", group = "buffered")]
impl Echo {
    #[post("/json")]
    async fn json(&self, Json(any): Json<Any>) -> String {
        format!("{any:?}")
    }

    #[post("/choice/form")]
    async fn choice(&self, Form(choice): Form<Choice<Tag>>) -> String {
        format!("{choice:?}")
    }

    #[post("/outer/form")]
    async fn outer(&self, Form(outer): Form<CheckedOuter<CheckedPage>>) -> String {
        format!("{outer:?}")
    }
}

async fn post(path: &str, body: impl ToString) -> (u16, String) {
    let served = Served::start(Protocol::Http1, app("buffered")).await;
    let media_type = if path.ends_with("form") {
        "application/x-www-form-urlencoded"
    } else {
        "application/json"
    };
    let head = request(&format!("POST {path}")).header("content-type", media_type);
    let mut client = served.client().await;
    let reply = client.send(head, body.to_string()).await;
    (reply.status().as_u16(), reply.text().await)
}

async fn expect(path: &str, table: &[(&str, u16, &str)]) {
    for (body, status, text) in table {
        let reply = post(path, body).await;
        assert!(reply.0 == *status && reply.1.contains(text), "{body}: {reply:?}");
    }
}

#[tokio::test]
async fn only_the_faults_of_the_untagged_variant_that_matches_count() {
    let table = [
        (r#"{"choice":["a",{"name":"toolong"}]}"#, 200, "Plain"),
        (r#"{"choice":["toolong",{"name":"toolong"}]}"#, 422, "choice[0]"),
        (r#"{"choice":["a",{"name":"toolong","id":1}]}"#, 422, "choice[1].name"),
        (
            r#"{"choice":["a",{"name":"toolong","inner":{"name":"toolong"}}]}"#,
            422,
            "choice[1].inner.name",
        ),
        (r#"{"partly":{"kind":"Full","name":"toolong"}}"#, 200, "Plain"),
        (r#"{"partly":{"kind":"Full","name":"toolong","id":1}}"#, 422, "partly.name"),
    ];
    expect("/json", &table).await;
    let table = [
        ("name=toolong", 200, "Plain"),
        ("name=a&id=1", 200, "Full"),
        ("name=toolong&id=1", 422, "name"),
    ];
    expect("/choice/form", &table).await;
}

#[tokio::test]
async fn a_flattened_option_is_none_only_if_nothing_was_sent_for_it() {
    for side in ["outer", "inner"] {
        for (fields, status, text) in [
            (r#"{"other":1}"#, 200, "None"),
            (r#"{"limit":4.0,"from":1}"#, 200, "limit: 4"),
            (r#"{"limit":"x","from":1}"#, 422, "expected u32"),
            (r#"{"limit":4}"#, 422, &format!("{side}.from")),
        ] {
            expect("/json", &[(&format!(r#"{{"{side}":{fields}}}"#), status, text)]).await;
        }
    }
    let table = [
        (r#"{"outer_enum":{"other":1}}"#, 200, "None"),
        (r#"{"outer_enum":{"kind":"Line"}}"#, 422, "unknown variant"),
        (r#"{"plain_choice":[{"limit":4}]}"#, 200, "Limited"),
    ];
    expect("/json", &table).await;
    let table = [
        ("other=1", 200, "None"),
        ("limit=4&from=1", 200, "limit: 4"),
        ("limit=x&from=1", 422, "limit"),
    ];
    expect("/outer/form", &table).await;
}

#[tokio::test]
async fn numbers_are_read_as_their_sender_meant_them() {
    let floats: Vec<_> = (0..500).map(|key| format!(r#""{key}":1.0"#)).collect();
    let many =
        format!(r#"{{"shape":{{"kind":"Count","count":4.0,"extra":{{{}}}}}}}"#, floats.join(","));
    let (status, text) = post("/json", many).await;
    assert_eq!((status, text.matches("Number(1.0)").count()), (200, 500), "{text}");
    let table = [
        (r#"{"big":{"number":4.0}}"#, 200, "number: 4 "),
        (r#"{"big":{"number":4.5}}"#, 422, "where an integer is expected"),
        (r#"{"big":{"number":4.}}"#, 400, "not valid JSON"),
        (r#"{"shape":{"kind":"Dot"}}"#, 200, "x: 0.0, y: None"),
        (r#"{"shape":{"kind":"Dot","x":1e39}}"#, 422, "too large"),
        (r#"{"shape":{"kind":"Dot","y":-1e39}}"#, 422, "too large"),
    ];
    expect("/json", &table).await;
}
