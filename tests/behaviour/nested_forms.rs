//! Queries and forms as clients write them: lists, nesting, truth values and empty values.

use std::collections::BTreeMap;

use lily::prelude::*;
use lily_tests::nested::{Catalogue, Speller};
use lily_tests::{Client, Protocol, Served, app, request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, Serialize)]
struct Search {
    ids: Vec<u32>,
    filter: Option<Filter>,
    news: bool,
    #[serde(default = "ten")]
    count: u32,
    x: Option<f32>,
    #[serde(rename = "hub.mode")]
    mode: Option<String>,
    rows: Vec<Filter>,
    range: Option<(u8, u8)>,
}

fn ten() -> u32 {
    10
}

#[derive(Deserialize, Serialize)]
struct Filter {
    colour: String,
    #[serde(default = "ten")]
    size: u32,
}

#[derive(Deserialize, Serialize)]
struct Flat {
    #[serde(flatten)]
    paging: Paging,
    #[serde(flatten)]
    window: Option<Window>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Paging {
    #[serde(default = "ten")]
    limit: u32,
    code: Option<String>,
    #[serde(rename = "page[size]")]
    page_size: Option<u8>,
    key: Option<Key>,
    x: Option<f32>,
    sort_by: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Window {
    from: u8,
    to: u8,
    inclusive: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Key {
    Number(u32),
    Name(String),
}

#[derive(Deserialize, Serialize)]
struct Counts {
    name: String,
    #[serde(flatten)]
    rest: BTreeMap<String, u32>,
}

#[derive(Deserialize, Serialize)]
struct Tree {
    below: Vec<Tree>,
}

#[controller]
struct Echo;

macro_rules! echo {
    ($($name:ident $path:literal: $type:ty,)*) => {
        #[controller("/", group = "nested-forms")]
        impl Echo {
            $(
                #[get($path)]
                async fn $name(&self, Query(value): Query<$type>) -> Json<$type> {
                    Json(value)
                }
            )*

            #[post("/catalogue")]
            async fn form(&self, Form(value): Form<Catalogue>) -> Json<Catalogue> {
                Json(value)
            }

            #[get("/number/{x}")]
            async fn number(&self, x: f32) -> String {
                x.to_string()
            }
        }
    };
}

echo! {
    search "/search": Search,
    flat "/flat": Flat,
    counts "/counts": Counts,
    texts "/texts": BTreeMap<String, String>,
    any "/any": Value,
    tree "/tree": Tree,
    catalogue "/catalogue": Catalogue,
}

async fn client() -> (Served, Client) {
    let served = Served::start(Protocol::Http1, app("nested-forms")).await;
    let client = served.client().await;
    (served, client)
}

/// Each row is a query, and the fields that it must give.
async fn check(path: &str, rows: &[(&str, Value)]) {
    let (_served, mut client) = client().await;
    for (query, expected) in rows {
        let answer = client.call(&format!("GET {path}?{query}")).await.json().await;
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(answer.get(field), Some(value), "{query}: {answer}");
        }
    }
}

async fn check_refused(path: &str, rows: &[(&str, &str)]) {
    let (_served, mut client) = client().await;
    for (query, field) in rows {
        let problem = client.call(&format!("GET {path}?{query}")).await.json().await;
        assert_eq!(
            (&problem["status"], &problem["errors"][0]["field"]),
            (&json!(400), &json!(field)),
            "{query}: {problem}"
        );
    }
}

#[tokio::test]
async fn a_list_is_read_however_it_is_spelled() {
    let rows = json!({"rows": [{"colour": "a", "size": 1}, {"colour": "b", "size": 10}]});
    check(
        "/search",
        &[
            ("ids[]=4&ids[]=5", json!({"ids": [4, 5]})),
            ("ids%5B%5D=4&ids%5b%5d=5", json!({"ids": [4, 5]})),
            ("ids[10]=5&ids[2]=4", json!({"ids": [4, 5]})),
            ("ids=4&ids[]=5", json!({"ids": [4, 5]})),
            ("ids[]=&ids[]=4", json!({"ids": [4]})),
            ("ids=", json!({"ids": []})),
            ("range=1&range=2", json!({"range": [1, 2]})),
            ("rows[][colour]=a&rows[][size]=1&rows[][colour]=b", rows.clone()),
            ("rows[1].colour=b&rows[0].colour=a&rows[0].size=1&rows[1].size=", rows),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_nested_struct_is_read_from_brackets_or_dots_and_a_name_may_hold_either() {
    let red = json!({"filter": {"colour": "red", "size": 10}});
    check(
        "/search",
        &[
            ("filter[colour]=red", red.clone()),
            ("filter.colour=red&utm.source=x&other[a][b]=1", red.clone()),
            ("Filter[COLOUR]=red", red),
            (
                "hub.mode=on&filter[colour]=",
                json!({"hub.mode": "on", "filter": {"colour": "", "size": 10}}),
            ),
        ],
    )
    .await;
    check("/texts", &[("a[b]=1&c.d=2&e=3", json!({"a[b]": "1", "c.d": "2", "e": "3"}))]).await;
    check("/any", &[("a[b]=1&c[]=2&e=007", json!({"a": {"b": "1"}, "c": ["2"], "e": "007"}))])
        .await;
}

#[tokio::test]
async fn a_flattened_field_gets_its_own_type() {
    check(
        "/flat",
        &[
            ("limit=20&code=007", json!({"limit": 20, "code": "007"})),
            ("limit=&code=&x=", json!({"limit": 10, "code": null, "x": null})),
            ("page[size]=5&junk[a]=1", json!({"page[size]": 5})),
            ("key=7", json!({"key": 7})),
            ("key=007", json!({"key": "007"})),
            ("key=seven", json!({"key": "seven"})),
            ("from=1&to=2", json!({"from": 1, "to": 2, "inclusive": false})),
            ("LIMIT=5&SortBy=name", json!({"limit": 5, "sortBy": "name"})),
        ],
    )
    .await;
    let many: Vec<_> = (0..900).map(|number| format!("k{number}={number}")).collect();
    check(
        "/counts",
        &[(&format!("name=7&{}", many.join("&")), json!({"name": "7", "k0": 0, "k899": 899}))],
    )
    .await;
}

#[tokio::test]
async fn a_checkbox_is_true_only_if_it_was_ticked() {
    let truths =
        ["news=true&news=false", "news=0&news=1", "news=&news=on", "news=1", "news=YES", "news"];
    check("/search", &truths.map(|query| (query, json!({"news": true})))).await;
    check(
        "/search",
        &["", "news=0", "news=off", "news=", "news=0&news=false"]
            .map(|query| (query, json!({"news": false}))),
    )
    .await;
}

#[tokio::test]
async fn an_empty_value_leaves_the_default() {
    check(
        "/search",
        &[
            ("count=&x=", json!({"count": 10, "x": null})),
            ("count&x&hub.mode", json!({"count": 10, "hub.mode": null})),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_key_of_a_declared_field_is_read_or_refused_by_its_name() {
    check_refused(
        "/search",
        &[
            ("x=1e39", "x"),
            ("news=maybe", "news"),
            ("ids[a]=1", "ids"),
            ("ids[0]=1&ids[7]=x", "ids[7]"),
            ("count[a]=1", "count"),
            ("count=1&count=2", "count"),
            ("filter=red", "filter"),
            ("filter[size]=1", "filter[colour]"),
            ("filter.colour=a&filter.size=big", "filter.size"),
            ("rows[colour]=a", "rows"),
            ("range=1&range=2&range=3", "range"),
        ],
    )
    .await;
    check_refused(
        "/flat",
        &[
            ("limit=many", "limit"),
            ("limit=-1", "limit"),
            ("limit[a]=1", "limit"),
            ("x=1e39", "x"),
            ("from=1", "to"),
            ("from=1&to=many", "to"),
            ("from=1&to=300", "to"),
        ],
    )
    .await;
    let (_served, mut client) = client().await;
    for number in ["1e39", "NaN"] {
        client.call(&format!("GET /number/{number}")).await.problem(400).await;
    }
}

#[tokio::test]
async fn a_huge_index_and_deep_nesting_are_refused() {
    check_refused(
        "/search",
        &[("ids[999999999]=1", "ids"), ("ids[99999999999999999999999]=1", "ids")],
    )
    .await;
    check_refused("/tree", &[("below=1", "below")]).await;
    let (_served, mut client) = client().await;
    let nested = |depth| format!("GET /tree?below{}=", "[0][below]".repeat(depth));
    let problem = client.call(&nested(5000)).await.problem(400).await;
    assert_eq!(problem["detail"], "The query string has a key that is nested more than 32 deep.");
    assert_eq!(client.call(&nested(15)).await.text().await.matches("below").count(), 16);
}

#[tokio::test]
async fn any_nested_value_comes_through_a_query_and_a_form_as_each_client_spells_it() {
    let ((_served, mut client), mut random) = (client().await, fastrand::Rng::with_seed(13));
    for _ in 0..100 {
        let value = Catalogue::random(&mut random);
        for speller in Speller::ALL {
            let text = serde_html_form::to_string(speller.fields("", &value)).unwrap();
            assert_eq!(
                client.call(&format!("GET /catalogue?{text}")).await.json().await,
                value,
                "{text}"
            );
            let form = request("POST /catalogue")
                .header("content-type", "application/x-www-form-urlencoded");
            assert_eq!(client.send(form, text.clone()).await.json().await, value, "{text}");
        }
    }
}
