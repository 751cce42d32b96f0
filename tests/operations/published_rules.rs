//! A rule that the OpenAPI document states is one that runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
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
    assert_eq!(lily_tests::logged("cannot tell whether the rule"), [""; 0]);
}
