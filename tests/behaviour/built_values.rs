//! Rules also run on values that the application's code, or a default, has built during the parse.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

#[validated]
#[derive(Default, Deserialize)]
struct Tag(#[garde(length(min = 1, max = 3))] String);

fn commas<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Tag>, D::Error> {
    Ok(String::deserialize(deserializer)?.split(',').map(|tag| Tag(tag.to_owned())).collect())
}

#[validated]
#[derive(Deserialize)]
struct Split {
    #[serde(deserialize_with = "commas")]
    tags: Vec<Tag>,
}

#[derive(Deserialize)]
struct Raw {
    tag: String,
}

#[validated]
#[derive(Deserialize)]
#[serde(from = "Raw")]
struct Converted {
    tag: Tag,
}

impl From<Raw> for Converted {
    fn from(raw: Raw) -> Self {
        Self { tag: Tag(raw.tag) }
    }
}

#[validated]
#[derive(Deserialize)]
struct Defaulted {
    #[serde(default, alias = "label")]
    #[garde(dive)]
    tag: Tag,
}

#[validated]
#[derive(Default, Deserialize)]
#[serde(default)]
struct AllDefaulted {
    tag: Tag,
}

#[validated]
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Tag {
        #[serde(default)]
        tag: Tag,
    },
}

static CHECKS: AtomicUsize = AtomicUsize::new(0);

#[validated]
#[derive(Deserialize)]
#[garde(custom(|_: &Self, _: &()| { CHECKS.fetch_add(1, Ordering::Relaxed); Ok(()) }))]
struct Tree {
    #[serde(default)]
    children: Vec<Tree>,
}

#[validated]
#[derive(Deserialize)]
struct Owned<'a> {
    #[garde(length(min = 3))]
    name: Cow<'a, str>,
}

#[validated]
#[derive(Deserialize)]
struct Borrowed<'a, 'b> {
    #[garde(length(min = 3))]
    name: &'a str,
    #[serde(borrow)]
    nick: Option<Cow<'b, str>>,
}

#[derive(Deserialize)]
#[expect(dead_code)]
struct Any {
    split: Option<Split>,
    converted: Option<Converted>,
    defaulted: Option<Defaulted>,
    all: Option<AllDefaulted>,
    change: Option<Change>,
    tree: Option<Tree>,
    owned: Option<Owned<'static>>,
    lists: Option<BTreeMap<String, Vec<Tag>>>,
}

#[controller]
struct Builder;

#[controller("/", group = "built")]
impl Builder {
    #[post("/json")]
    async fn json(&self, _: Json<Any>) {}
}

async fn faults(body: &Value) -> Vec<String> {
    let served = Served::start(Protocol::Http1, app("built")).await;
    let head = request("POST /json").header("content-type", "application/json");
    let mut client = served.client().await;
    let reply = client.send(head, body.to_string()).await;
    let status = reply.status().as_u16();
    let problem: Value = serde_json::from_str(&reply.text().await).unwrap_or_default();
    let fields = problem["errors"].as_array().into_iter().flatten();
    let fields: Vec<_> = fields.map(|fault| fault["field"].as_str().unwrap().to_owned()).collect();
    assert_eq!(status, if fields.is_empty() { 204 } else { 422 }, "{problem}");
    fields
}

#[tokio::test]
async fn a_value_that_was_built_and_not_parsed_is_checked() {
    for (body, expected) in [
        (json!({"split": {"tags": "a,b"}, "defaulted": {"label": "a"}}), &[][..]),
        (json!({"split": {"tags": "toolong,"}}), &["split.tags[0]", "split.tags[1]"]),
        (json!({"converted": {"tag": "toolong"}}), &["converted.tag"]),
        (json!({"defaulted": {}, "all": {}}), &["all.tag", "defaulted.tag"]),
        (json!({"defaulted": {"label": ""}}), &["defaulted.label"]),
        (json!({"change": {"tag": {}}}), &["change.tag.tag"]),
        (json!({"change": {"tag": {"tag": ""}}}), &["change.tag.tag"]),
    ] {
        let mut fields = faults(&body).await;
        fields.sort();
        assert_eq!(fields, expected, "{body}");
    }
}

#[tokio::test]
async fn a_field_with_a_default_that_was_sent_is_checked_once() {
    let tree = (1..20).fold(json!({}), |child, _| json!({"children": [child]}));
    assert_eq!(faults(&json!({"tree": tree})).await, [""; 0]);
    assert_eq!(CHECKS.load(Ordering::Relaxed), 20);
}

#[tokio::test]
async fn a_type_may_have_lifetimes() {
    assert_eq!(faults(&json!({"owned": {"name": "a"}})).await, ["owned.name"]);
    let parse =
        |text| lily::parse_validated(|| Ok(serde_json::from_str::<Borrowed<'_, '_>>(text)?));
    assert!(parse(r#"{"name":"ada","nick":"a"}"#).is_ok());
    assert!(parse(r#"{"name":"a"}"#).is_err());
}

#[tokio::test]
async fn many_faults_below_a_long_key_cost_no_more_than_their_short_names() {
    let body = json!({"lists": {"k".repeat(1_000_000): vec![""; 1000]}});
    let started = std::time::Instant::now();
    let fields = faults(&body).await;
    assert!(started.elapsed().as_secs() < 20);
    assert_eq!(fields[999], format!("lists.{}…{}[999]", "k".repeat(114), "k".repeat(115)));
}
