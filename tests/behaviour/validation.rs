//! Rules that run at any depth, and JSON as its sender meant it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use lily::FromRequest;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[validated]
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct NewUser {
    #[garde(length(min = 8, max = 9))]
    #[serde(alias = "pw")]
    pass_word: String,
    nick: Option<String>,
}

#[validated]
#[derive(Deserialize)]
struct Age(#[garde(range(min = 18))] u8);

#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(dead_code)]
struct Envelope {
    users: Vec<NewUser>,
    by_name: BTreeMap<String, Box<NewUser>>,
    ages: Vec<Age>,
    commands: Vec<Command>,
    payment: Option<Payment>,
    account: Option<Account<NewUser>>,
    counted: Vec<Counted>,
    #[serde(flatten)]
    owner: Option<NewUser>,
}

#[derive(Deserialize)]
#[serde(tag = "kind")]
#[expect(dead_code)]
enum Command {
    Add { users: Vec<NewUser> },
}

#[validated]
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "kebab-case")]
enum Payment {
    GiftCard {
        #[garde(prefix("G-"), ascii)]
        card_number: String,
    },
    Cash,
}

#[validated]
#[derive(Deserialize)]
#[garde(custom(|account: &Self, _: &()| if account.email == "root@example.com" { Err(lily::garde::Error::new("is reserved")) } else { Ok(()) }))]
struct Account<T> {
    #[garde(email)]
    email: String,
    #[serde(default, rename = "again")]
    #[garde(if(cond = !email_again.is_empty(), matches(email)))]
    email_again: String,
    #[serde(default)]
    #[garde(length(max = 2), inner(length(min = 2), pattern("^[a-z]*$")))]
    tags: Vec<String>,
    address: Option<Address>,
    user: Option<T>,
    #[serde(default)]
    friends: Vec<Account<T>>,
}

#[derive(Deserialize, garde::Validate)]
#[serde(rename_all = "camelCase")]
struct Address {
    #[garde(length(min = 1))]
    first_name: String,
}

static CHECKS: AtomicUsize = AtomicUsize::new(0);

fn count_check(_: &Option<u8>, _: &()) -> lily::garde::Result {
    CHECKS.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

#[validated]
#[derive(Deserialize)]
struct Counted {
    #[garde(custom(count_check), required)]
    value: Option<u8>,
}

#[derive(Deserialize, garde::Validate)]
struct DerivedList {
    #[garde(dive)]
    counted: Vec<DerivedItem>,
}

#[derive(Deserialize, garde::Validate)]
struct DerivedItem {
    #[garde(custom(count_check), required)]
    value: Option<u8>,
}

/// An extractor with a parser of its own.
struct Lines;

impl FromRequest for Lines {
    const TAKES_BODY: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        serde_json::from_slice::<Vec<NewUser>>(&request.bytes().await?)?;
        Ok(Self)
    }
}

#[derive(Deserialize, Serialize)]
struct Numbers {
    count: u32,
    share: Option<f32>,
    extra: Value,
    step: Option<Step>,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "kind")]
enum Step {
    Move { by: i8, extra: Value },
}

#[controller]
struct Users;

#[controller("/", group = "validation")]
impl Users {
    #[post("/json")]
    async fn json(&self, _: Json<Envelope>) {}

    #[post("/form")]
    async fn form(&self, _: Form<Envelope>) {}

    #[post("/derived")]
    async fn derived(&self, _: Json<Vec<Address>>) {}

    #[post("/derived/form")]
    async fn derived_form(&self, _: Form<Address>) {}

    #[post("/derived/list")]
    async fn derived_list(&self, _: Json<DerivedList>) {}

    #[post("/own")]
    async fn own(&self, _: Lines) {}

    #[post("/stored")]
    async fn stored(&self, body: Bytes) -> Result<Json<NewUser>> {
        Ok(Json(serde_json::from_slice(&body)?))
    }

    #[post("/numbers")]
    async fn numbers(&self, numbers: Json<Numbers>) -> Json<Numbers> {
        numbers
    }

    #[post("/optional")]
    async fn optional(&self, number: Option<Json<u32>>) -> String {
        format!("{:?}", number.map(|Json(number)| number))
    }
}

async fn post(path: &str, body: impl ToString) -> (u16, Value) {
    let served = Served::start(Protocol::Http1, app("validation")).await;
    let media_type = if path.ends_with("form") {
        "application/x-www-form-urlencoded"
    } else {
        "application/json"
    };
    let head = request(&format!("POST {path}")).header("content-type", media_type);
    let mut client = served.client().await;
    let reply = client.send(head, body.to_string()).await;
    (reply.status().as_u16(), serde_json::from_str(&reply.text().await).unwrap_or_default())
}

async fn faults(path: &str, body: impl ToString) -> Vec<String> {
    let (status, problem) = post(path, body).await;
    let fields = problem["errors"].as_array().into_iter().flatten();
    let fields: Vec<_> = fields.map(|fault| fault["field"].as_str().unwrap().to_owned()).collect();
    assert_eq!(status, if fields.is_empty() { 204 } else { 422 }, "{problem}");
    fields
}

#[tokio::test]
async fn rules_run_at_any_depth_and_name_each_field_as_the_client_did() {
    let (good, bad) = (json!({"passWord": "éééééééé"}), json!({"passWord": "éééé"}));
    let email = "a@example.com";
    for (body, expected) in [
        (json!({"users": [good], "ages": [18], "payment": "cash"}), &[][..]),
        (json!({"users": [bad, good, {"pw": ""}]}), &["users[0].passWord", "users[2].pw"]),
        (json!({"by_name": {"ada": bad}}), &["by_name.ada.passWord"]),
        (json!({"ages": [30, 5]}), &["ages[1]"]),
        (
            json!({"commands": [{"kind": "Add", "users": [good, bad]}]}),
            &["commands[0].users[1].passWord"],
        ),
        (bad.clone(), &["passWord"]),
        (
            json!({"payment": {"gift_card": {"card-number": "7"}}}),
            &["payment.gift_card.card-number"],
        ),
        (json!({"account": {"email": "a", "again": "b"}}), &["account.email", "account.again"]),
        (json!({"account": {"email": "root@example.com"}}), &["account"]),
        (
            json!({"account": {"email": email, "tags": ["ab", "é", "AB"]}}),
            &["account.tags", "account.tags[1]", "account.tags[1]", "account.tags[2]"],
        ),
        (
            json!({"account": {"email": email, "address": {"firstName": ""}}}),
            &["account.address.firstName"],
        ),
        (
            json!({"account": {"email": email, "friends": [{"email": "", "user": bad}]}}),
            &["account.friends[0].user.passWord", "account.friends[0].email"],
        ),
    ] {
        assert_eq!(faults("/json", &body).await, expected, "{body}");
    }
    for (body, expected) in [
        ("users[3][passWord]=a&ages=30&ages=5", &["users[3][passWord]", "ages[1]"][..]),
        (
            "commands[0].kind=Add&commands[0].users[0].passWord=a",
            &["commands[0].users[0].passWord"],
        ),
        ("passWord=a", &["passWord"]),
        ("passWord=12345678", &[]),
    ] {
        assert_eq!(faults("/form", body).await, expected, "{body}");
    }
    assert_eq!(faults("/own", json!([bad])).await, ["passWord"]);
}

#[tokio::test]
async fn outside_an_extraction_a_type_deserializes_as_usual_and_can_be_checked_by_hand() {
    let stored = json!({"passWord": "old", "nick": null});
    assert_eq!(post("/stored", &stored).await, (200, stored.clone()));
    let refusal = lily::validate(&serde_json::from_value::<NewUser>(stored).unwrap()).unwrap_err();
    assert_eq!(refusal.fields().collect::<Vec<_>>(), [("passWord", "length is lower than 8")]);
}

#[tokio::test]
async fn a_derived_rules_fault_has_the_name_that_the_client_used() {
    assert_eq!(faults("/derived", json!([{"firstName": ""}])).await, ["[0].firstName"]);
    assert_eq!(faults("/derived/form", "firstName=").await, ["firstName"]);
}

#[tokio::test]
async fn checking_stops_at_the_limit_on_faults_in_both_forms() {
    let body = json!({"counted": vec![json!({}); 50_000]});
    // A body whose parse has found faults is parsed once more, to name their places.
    for (path, most) in [("/json", 2000), ("/derived/list", 1001)] {
        CHECKS.store(0, Ordering::Relaxed);
        let fields = faults(path, &body).await;
        assert_eq!((fields.len(), fields[999].as_str()), (1000, "counted[999].value"));
        assert!(CHECKS.load(Ordering::Relaxed) <= most, "{path}");
    }
}

#[tokio::test]
async fn a_whole_float_is_an_integer_only_where_one_is_wanted() {
    let body = r#"{"count":4.0,"extra":1.0,"step":{"kind":"Move","by":-2.0,"extra":{"by":3.0}}}"#;
    let expected = json!({"count": 4, "share": null, "extra": 1.0, "step": {"kind": "Move", "by": -2, "extra": {"by": 3.0}}});
    assert_eq!(post("/numbers", body).await, (200, expected));
    assert_eq!(faults("/numbers", r#"{"count":1,"extra":1,"share":1e39}"#).await, ["share"]);
}

#[tokio::test]
async fn a_wrong_shape_is_named_with_no_position() {
    let (_, problem) = post("/numbers", r#"{"extra":1}"#).await;
    assert_eq!(problem["errors"], json!([{"field": "count", "detail": "is missing"}]));
    let (_, problem) = post("/numbers", r#"{"extra":1,"count":"one"}"#).await;
    assert_eq!(
        problem["errors"],
        json!([{"field": "count", "detail": "invalid type: string \"one\", expected u32"}])
    );
}

#[tokio::test]
async fn an_empty_chunked_body_is_no_body() {
    let served = Served::start(Protocol::Http1, app("validation")).await;
    let mut raw = served.raw().await;
    let json = "content-type: application/json\r\n";
    for (header, chunks, expected) in
        [("", "", "None"), (json, "", "None"), (json, "1\r\n4\r\n1\r\n2\r\n", "Some(42)")]
    {
        raw.send(format!("POST /optional HTTP/1.1\r\nhost: a\r\n{header}transfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n")).await;
        assert!(raw.until("\r\n\r\n").await.starts_with("HTTP/1.1 200"));
        raw.until(expected).await;
    }
}

macro_rules! with_aliases {
    ($($alias:literal)*) => {
        #[validated]
        #[derive(Debug, Deserialize)]
        struct ManyAliases {
            #[garde(range(min = 1))]
            #[serde($(alias = $alias),*)]
            count: u8,
        }
    };
}

with_aliases! {
    "a0" "a1" "a2" "a3" "a4" "a5" "a6" "a7" "a8" "a9" "a10" "a11" "a12" "a13" "a14" "a15" "a16" "a17" "a18"
    "a19" "a20" "a21" "a22" "a23" "a24" "a25" "a26" "a27" "a28" "a29" "a30" "a31" "a32" "a33" "a34" "a35"
    "a36" "a37" "a38" "a39" "a40" "a41" "a42" "a43" "a44" "a45" "a46" "a47" "a48" "a49" "a50" "a51" "a52"
    "a53" "a54" "a55" "a56" "a57" "a58" "a59" "a60" "a61" "a62" "a63" "a64" "a65"
}

#[test]
fn a_fault_has_the_name_that_was_sent_however_many_aliases_a_type_has() {
    for alias in ["a0", "a63", "a64", "a65"] {
        let json = format!(r#"{{"{alias}": 0}}"#);
        let error =
            lily::parse_validated(|| Ok(serde_json::from_str::<ManyAliases>(&json)?)).unwrap_err();
        assert_eq!(Vec::from_iter(error.fields().map(|(field, _)| field)), [alias]);
    }
}
