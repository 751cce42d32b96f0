//! Forms into the types that serde buffers: flattened structs and maps, and tagged and untagged enums.

use std::collections::BTreeMap;

use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, Serialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Deserialize, Serialize)]
struct Rows<T> {
    r: Vec<T>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Condition {
    And { left: Box<Condition>, right: Box<Condition> },
    Not { not: Box<Condition> },
    Is { field: String, value: String },
}

#[derive(Deserialize, Serialize)]
struct Account {
    active: bool,
    tags: Vec<String>,
    mail: Mail,
    f: Option<Filter>,
    alerts: Alerts,
}

#[derive(Deserialize, Serialize)]
struct Mail {
    to: String,
    #[serde(default = "yes")]
    active: bool,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize, Serialize)]
struct Filter {
    to: Option<String>,
    active: Option<bool>,
    tags: Option<Vec<String>>,
}

#[derive(Deserialize, Serialize)]
struct Alerts {
    active: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "kind")]
enum Tagged {
    Account(Account),
    Number { v: u32 },
    Text { v: String },
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Lookup {
    Ids { ids: Vec<u32> },
    Name { name: String, tags: Vec<String> },
    Number { id: u32, x: String },
    Slug { id: String, y: String },
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Key {
    Id(u32),
    Name(String),
}

#[derive(Deserialize, Serialize)]
struct Person {
    name: String,
    age: u32,
}

#[derive(Deserialize, Serialize)]
struct Open {
    #[serde(flatten)]
    person: Option<Person>,
    #[serde(flatten)]
    rest: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
struct Comparison {
    op: Operator,
    #[serde(flatten)]
    value: Tagged,
}

#[derive(Deserialize, Serialize)]
enum Operator {
    Eq,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Search {
    q: Option<String>,
    tags: Vec<String>,
    page_size: Option<u32>,
    #[serde(rename = "filter[name]")]
    name: Option<String>,
    filter: Option<Filter>,
    u: Option<Key>,
    w: Option<Key>,
}

#[validated]
#[derive(Deserialize, Serialize)]
struct Short(#[garde(length(max = 3))] String);

#[controller]
struct Echo;

macro_rules! echo {
    ($($name:ident $path:literal: $type:ty,)*) => {
        #[controller("/", group = "form-types")]
        impl Echo {
            $(
                #[post($path)]
                async fn $name(&self, Form(value): Form<$type>) -> Json<$type> {
                    Json(value)
                }
            )*
        }
    };
}

echo! {
    conditions "/conditions": Rows<Condition>,
    account "/account": Flat<Account>,
    tagged "/tagged": Tagged,
    lookup "/lookup": Lookup,
    lookups "/lookups": Rows<Lookup>,
    flat_lookups "/flat-lookups": Flat<Rows<Lookup>>,
    people "/people": Rows<Flat<Option<Person>>>,
    open "/open": Open,
    texts "/texts": BTreeMap<String, String>,
    comparisons "/comparisons": Rows<Comparison>,
    search "/search": Search,
    flat_search "/flat-search": Flat<Search>,
    shorts "/shorts": BTreeMap<String, Vec<Short>>,
}

async fn post(path: &str, form: &str) -> Value {
    let served = Served::start(Protocol::Http1, app("form-types")).await;
    let request = request(&format!("POST {path}"))
        .header("content-type", "application/x-www-form-urlencoded");
    served.client().await.send(request, form.to_owned()).await.json().await
}

/// Checks the fields that `expected` has.
async fn check(path: &str, form: &str, expected: Value) {
    let answer = post(path, form).await;
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(answer.get(field), Some(value), "{path} {form:.200}: {answer}");
    }
}

/// Gives the field that is named.
async fn refused(path: &str, form: &str) -> Value {
    let answer = post(path, form).await;
    assert_eq!(answer["status"], 422, "{path} {form:.200}: {answer}");
    answer["errors"][0]["field"].clone()
}

fn many(count: usize, field: impl Fn(usize) -> String) -> String {
    (0..count).map(field).collect::<Vec<_>>().join("&")
}

#[tokio::test]
async fn a_recursive_enum_that_lacks_a_field_is_refused() {
    for form in ["r[0][field]=a", "r[0][other]=a", &many(500, |row| format!("r[{row}][field]=a"))] {
        let field = refused("/conditions", form).await;
        assert!(field.as_str().unwrap().starts_with("r[0]"), "{field}");
    }
    let not = json!({"r": [{"not": {"field": "a", "value": "1"}}]});
    check("/conditions", "r[0][not][field]=a&r[0][not][value]=1", not).await;
}

#[tokio::test]
async fn a_field_that_one_struct_misses_leaves_its_namesakes_alone() {
    let expected = json!({
        "active": false,
        "tags": [],
        "mail": {"to": "a", "active": true},
        "f": {"to": "b", "active": null, "tags": null},
        "alerts": {"active": false},
    });
    check("/account", "mail[to]=a&f[to]=b", expected.clone()).await;
    check("/account", "alerts[active]=&f[to]=b&mail[to]=a&mail[active]=", expected.clone()).await;
    check("/tagged", "kind=Account&mail[to]=a&f[to]=b", expected).await;
}

#[tokio::test]
async fn an_absent_list_does_not_choose_a_variant_that_ignores_what_was_sent() {
    check("/lookup", "name=bob", json!({"name": "bob", "tags": []})).await;
    refused("/lookup", "id=5").await;
    let rows =
        json!({"r": [{"name": "a", "tags": ["x"]}, {"name": "b", "tags": []}, {"ids": [1]}]});
    for path in ["/lookups", "/flat-lookups"] {
        check(path, "r[0][name]=a&r[0][tags]=x&r[1][name]=b&r[2][ids]=1", rows.clone()).await;
    }
    let rows = json!({"r": [{"ids": []}, {"name": "b", "tags": []}]});
    check("/lookups", "r[0][other]=a&r[1][name]=b", rows).await;
}

#[tokio::test]
async fn a_number_that_fits_no_variant_is_text() {
    for path in ["/search", "/flat-search"] {
        check(path, "u=5000000000&w=5", json!({"u": "5000000000", "w": 5})).await;
        check(path, "u=-5&w=-5", json!({"u": "-5", "w": "-5"})).await;
    }
    check("/lookup", "id=5&y=a", json!({"id": "5", "y": "a"})).await;
    let rows = json!({"r": [{"id": 5, "x": "a"}, {"id": "5", "y": "a"}]});
    check("/flat-lookups", "r[0][id]=5&r[0][x]=a&r[1][id]=5&r[1][y]=a", rows).await;
}

#[tokio::test]
async fn a_flattened_option_is_checked_in_every_row() {
    let good = many(300, |row| format!("r[{row}][name]=a&r[{row}][age]=1"));
    for last in ["r[300][name]=b", "r[300][name]=b&r[300][age]=-1"] {
        assert_eq!(refused("/people", &format!("{good}&{last}")).await, "r[300][age]");
    }
    let rows = json!({"r": [{"name": "a", "age": 1}, {}]});
    check("/people", "r[0][name]=a&r[0][age]=1&r[1][other]=b", rows).await;
}

#[tokio::test]
async fn a_flattened_map_takes_as_many_keys_as_a_form_may_have() {
    for value in ["", "7"] {
        let keys = many(990, |key| format!("k{key}={value}"));
        check("/open", &keys, json!({"k0": value, "k989": value})).await;
        check("/open", &format!("{keys}&name=a&age=1"), json!({"k989": value, "age": 1})).await;
        assert_eq!(refused("/open", &format!("{keys}&name=a")).await, "age");
    }
}

#[tokio::test]
async fn a_map_of_single_values_keeps_its_keys_as_they_were_sent() {
    for path in ["/texts", "/open"] {
        check(path, "ids[]=1", json!({"ids[]": "1"})).await;
        check(path, "a[]=1&b.c=2&d[e=3", json!({"a[]": "1", "b.c": "2", "d[e": "3"})).await;
    }
}

#[tokio::test]
async fn a_plain_enum_beside_a_tag_does_not_mix_up_the_variants() {
    let form = "r[0][op]=Eq&r[0][kind]=Number&r[0][v]=1&r[1][op]=Eq&r[1][kind]=Text&r[1][v]=2";
    let rows =
        json!([{"op": "Eq", "kind": "Number", "v": 1}, {"op": "Eq", "kind": "Text", "v": "2"}]);
    check("/comparisons", form, json!({"r": rows})).await;
}

#[tokio::test]
async fn an_oddly_spelled_key_is_read_or_refused() {
    for path in ["/search", "/flat-search"] {
        check(path, "pagesize=5&other=1", json!({"pageSize": 5})).await;
        check(path, "tags[]", json!({"tags": []})).await;
        check(path, "filter[name]=a", json!({"filter[name]": "a", "filter": null})).await;
        let filter = json!({"to": "b", "active": null, "tags": []});
        let both = json!({"filter[name]": "a", "filter": filter});
        check(path, "filter[name]=a&filter[to]=b&filter[tags][]", both).await;
        for form in ["TAGS=1&tags=2", "Q=a&q=b", "PageSize=1&pageSize=2", "filter[to=3", "tags[0=a"]
        {
            refused(path, form).await;
        }
    }
}

#[tokio::test]
async fn a_long_key_is_shortened_in_the_name_of_a_fault() {
    let field = refused("/shorts", &format!("{}[]=abcd", "k".repeat(100_000))).await;
    assert!(field.as_str().unwrap().len() < 300);
}
