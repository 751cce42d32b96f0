//! A rule that the OpenAPI document states is one that runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;

use garde::Validate;
use lily::openapi::OpenApi;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Forgotten {
    #[garde(range(min = 1))]
    quantity: i32,
    #[garde(email)]
    email: Option<String>,
    #[garde(length(min = 3))]
    name: String,
}

#[derive(Deserialize, JsonSchema, Validate)]
struct Derived {
    #[garde(pattern("^[a-z]+$"))]
    #[serde(rename = "code")]
    word: String,
}

#[derive(Deserialize, JsonSchema, Validate)]
struct HalfDived {
    #[garde(dive)]
    first: Derived,
    #[garde(skip)]
    #[expect(dead_code)]
    second: Vec<Derived>,
}

#[derive(Deserialize, JsonSchema)]
struct Envelope<T> {
    #[expect(dead_code)]
    data: T,
}

#[controller]
struct Forgetful;

#[controller(group = "unchecked")]
impl Forgetful {
    #[post("/list")]
    async fn list(&self, _: Json<Vec<Forgotten>>) {}

    #[post("/envelope")]
    async fn envelope(&self, _: Json<Envelope<Derived>>) {}

    #[post("/half")]
    async fn half(&self, _: Form<HalfDived>) {}
}

#[tokio::test]
async fn a_rule_that_the_document_would_state_and_nothing_checks_fails_the_build() {
    let error =
        app("unchecked").openapi(OpenApi::new("Lax", "1")).build().await.unwrap_err().to_string();
    let named: Vec<_> = error
        .lines()
        .filter_map(|line| line.split_once(". ")?.1.split(", which nothing").next())
        .collect();
    assert_eq!(
        named,
        [
            "`Json<Vec<Forgotten>>` has a rule for `[].email`",
            "`Json<Vec<Forgotten>>` has a rule for `[].name`",
            "`Json<Vec<Forgotten>>` has a rule for `[].quantity`",
            "`Json<Envelope<Derived>>` has a rule for `data.code`",
            "`Form<HalfDived>` has a rule for `second[].code`",
        ],
        "{error}"
    );
}

#[validated]
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Checked {
    #[garde(length(min = 8, max = 20), contains("."))]
    pass_word: String,
    #[garde(required, email)]
    email: Option<String>,
    #[garde(range(min = 0.5, max = 2.5))]
    share: f32,
    #[garde(length(max = 2))]
    tags: BTreeSet<String>,
    #[garde(inner(range(min = -5)))]
    steps: Vec<i8>,
    derived: Derived,
    // These have limits of their own.
    natural: (char, NonZeroU32, [u8; 2], IpAddr),
    children: Vec<Checked>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[expect(dead_code)]
enum Command {
    Nothing,
    Move(Address),
    Add { users: BTreeMap<String, Checked> },
}

#[controller]
struct Careful;

#[controller(group = "checked")]
impl Careful {
    #[post("/")]
    async fn run(&self, _: Json<Envelope<Command>>, _: Query<Derived>) {}
}

#[tokio::test]
async fn rules_that_run_are_published() {
    let served =
        Served::start(Protocol::Http1, app("checked").openapi(OpenApi::new("Strict", "1"))).await;
    let document: serde_json::Value =
        serde_json::from_str(&served.fetch("GET /openapi.json").await.1).unwrap();
    assert_eq!(
        document["components"]["schemas"]["Checked"]["properties"]["passWord"],
        json!({"type": "string", "minLength": 8, "maxLength": 20, "pattern": "\\."})
    );
    assert_eq!(lily_tests::logged("published_rules::Command"), [""; 0]);
    assert_eq!(lily_tests::logged("published_rules::Derived"), [""; 0]);
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Address {
    #[garde(length(min = 1))]
    city: String,
    zip: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum Overlapping {
    Ip(IpAddr),
    Name(String),
    Flat([f64; 2]),
    Deep([f64; 3]),
}

fn clamp<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Ok(u32::deserialize(deserializer)?.min(100))
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Awkward {
    #[garde(pattern(r"^[^\t]*$"))]
    line: String,
    #[serde(deserialize_with = "clamp")]
    #[garde(range(min = 1, max = 100))]
    limit: u32,
    #[garde(length(bytes, min = 4, max = 8))]
    code: String,
    host: Overlapping,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Order {
    awkward: Awkward,
    #[serde(flatten)]
    address: Option<Address>,
}

#[derive(Deserialize, JsonSchema, Validate)]
struct Capped {
    #[garde(length(max = 1000), dive)]
    items: Vec<Derived>,
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Unbreakable {
    #[garde(pattern(r"^[^\x{20AC}]*$"))]
    price: String,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Lax<T> {
    #[garde(range(min = 1))]
    weight: i32,
    at: T,
}

#[controller]
struct Edges;

#[controller(group = "awkward")]
impl Edges {
    #[post("/order")]
    async fn order(&self, _: Json<Order>) {}

    #[post("/capped")]
    async fn capped(&self, _: Json<Capped>) {}

    #[post("/unbreakable")]
    async fn unbreakable(&self, _: Json<Unbreakable>) {}

    #[post("/opaque")]
    async fn opaque(&self, _: Json<Vec<Lax<Slug>>>) {}
}

/// Its schema does not say what it takes.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Slug;

impl TryFrom<String> for Slug {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.starts_with('/').then_some(Self).ok_or("is no slug")
    }
}

#[tokio::test]
async fn a_correct_program_builds_and_a_rule_that_cannot_be_tried_only_warns() {
    let served =
        Served::start(Protocol::Http1, app("awkward").openapi(OpenApi::new("Odd", "1"))).await;
    for (name, warnings) in [("Order", 0), ("Capped", 1), ("Unbreakable", 1), ("Slug", 1)] {
        assert_eq!(
            lily_tests::logged(&format!("published_rules::{name}")).len(),
            warnings,
            "{name}"
        );
    }
    let document: serde_json::Value =
        serde_json::from_str(&served.fetch("GET /openapi.json").await.1).unwrap();
    let fields = &document["components"]["schemas"]["Awkward"]["properties"];
    assert_eq!(fields["code"], json!({"type": "string", "maxLength": 8}));
    assert_eq!(
        fields["limit"],
        json!({"type": "integer", "format": "uint32", "minimum": 1, "maximum": 100})
    );
    for (code, is_valid) in [("éé", true), ("abc", false)] {
        let awkward = json!({"line": "", "limit": 1, "code": code, "host": ""});
        assert_eq!(lily::validate(&Awkward::deserialize(awkward).unwrap()).is_ok(), is_valid);
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum LaxChoice {
    Named { name: String },
    Weighed(Lax<bool>),
}

#[controller]
struct Peers;

#[controller(group = "addresses")]
impl Peers {
    #[post("/list")]
    async fn list(&self, _: Json<Vec<Lax<SocketAddr>>>) {}

    #[post("/map")]
    async fn map(&self, _: Json<BTreeMap<IpAddr, Lax<bool>>>) {}

    #[post("/choice")]
    async fn choice(&self, _: Json<LaxChoice>) {}
}

#[tokio::test]
async fn an_unchecked_rule_is_found_beside_addresses_and_in_an_untagged_variant() {
    let error = app("addresses").openapi(OpenApi::new("Lax", "1")).build().await.unwrap_err();
    assert_eq!(error.to_string().matches("weight`, which nothing checks").count(), 3, "{error}");
}
