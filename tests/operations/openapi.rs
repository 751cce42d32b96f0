use garde::Validate;
use lily::headers::Authorization;
use lily::headers::authorization::{Basic, Bearer};
use lily::openapi::OpenApi;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, Serialize, JsonSchema, Validate)]
struct Note {
    #[garde(length(chars, min = 1, max = 80))]
    text: String,
    #[garde(skip)]
    #[serde(default)]
    stars: u32,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Search {
    /// What to look for.
    text: String,
    page: Option<u8>,
    tag: Vec<String>,
}

#[derive(Debug, thiserror::Error, Problem)]
#[expect(dead_code)]
enum NoteError {
    /// There is one like it.
    #[error("taken")]
    #[problem(status = 409)]
    Taken,
    #[error(transparent)]
    Unpaid(Unpaid),
}

#[derive(Debug, thiserror::Error, Problem)]
#[error("unpaid")]
#[problem(status = 402)]
struct Unpaid;

struct Fragile;

#[service(group = "described")]
impl Fragile {
    fn new() -> Result<Self> {
        Err(Error::internal("a service was started"))
    }
}

#[controller]
struct Notes;

#[controller("/shelves/{shelf}/notes", group = "described")]
impl Notes {
    /// Adds a note
    /// to the shelf.
    ///
    /// It is *kept*.
    #[post("/")]
    #[guard(RequireRole::new("author"), RateLimit::per_minute(1))]
    async fn add(&self, Json(note): Json<Note>) -> Result<Created<Note>, NoteError> {
        Ok(Created::new("/", note))
    }

    #[get("/")]
    async fn search(&self, _search: Query<Search>, _body: Option<Bytes>) -> impl IntoResponse {}

    #[get("/{id}")]
    #[route("PURGE", "/{id}")]
    async fn find(&self, _id: u8) -> Option<Json<Note>> {
        None
    }

    #[delete("/{key}")]
    async fn remove(&self, _key: bool) {}
}

#[derive(Deserialize, Serialize)]
struct Plain;

#[controller]
struct Vague;

#[controller(group = "undescribed")]
impl Vague {
    #[post("/")]
    async fn echo(&self, body: Json<Plain>) -> Json<Plain> {
        body
    }
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

async fn written() -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    app("described").write_openapi(OpenApi::new("Notes", "2"), file.path()).await.unwrap();
    std::fs::read_to_string(file.path()).unwrap()
}

#[tokio::test]
async fn the_document_says_what_the_code_does() {
    let document: Value = serde_json::from_str(&written().await).unwrap();
    let (paths, schemas) = (&document["paths"], &document["components"]["schemas"]);
    assert_eq!(keys(paths), ["/shelves/{shelf}/notes", "/shelves/{shelf}/notes/{id}"]);

    let add = &paths["/shelves/{shelf}/notes"]["post"];
    assert_eq!(
        [&add["summary"], &add["description"]],
        ["Adds a note to the shelf.", "It is *kept*."]
    );
    assert_eq!(
        keys(&add["responses"]),
        ["201", "400", "402", "403", "409", "413", "415", "422", "429", "default"]
    );
    assert_eq!(add["responses"]["409"]["description"], "There is one like it.");
    assert_eq!(add["responses"]["403"]["description"], "This needs the role `author`.");
    assert_eq!(
        add["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/NoteInput"
    );
    assert_eq!(schemas["NoteInput"]["required"], json!(["text"]));
    assert_eq!(
        schemas["NoteInput"]["properties"]["text"],
        json!({ "type": "string", "minLength": 1, "maxLength": 80 })
    );
    assert_eq!(schemas["Note"]["required"], json!(["text", "stars"]));

    let search = &paths["/shelves/{shelf}/notes"]["get"];
    let outline = |parameter: &Value| {
        json!([
            parameter["in"],
            parameter["name"],
            parameter["required"],
            parameter["schema"]["type"]
        ])
    };
    assert_eq!(
        search["parameters"].as_array().unwrap().iter().map(outline).collect::<Value>(),
        json!([
            ["path", "shelf", true, "string"],
            ["query", "page", false, "integer"],
            ["query", "tag", false, "array"],
            ["query", "text", true, "string"]
        ])
    );
    assert_eq!(search["parameters"][3]["description"], "What to look for.");
    assert_eq!(search["requestBody"]["required"], false);

    let one = &paths["/shelves/{shelf}/notes/{id}"];
    assert_eq!(keys(one), ["delete", "get"]);
    assert_eq!(keys(&one["get"]["responses"]), ["200", "400", "404", "default"]);
    assert_eq!(outline(&one["delete"]["parameters"][1]), json!(["path", "id", true, "boolean"]));
}

#[tokio::test]
async fn the_document_and_its_page_are_each_served_only_when_asked_for() {
    let builder =
        || app("described").replace(|| Arc::new(Fragile)).guard_value(RequireRole::new("x"));
    let statuses = async |builder| {
        let served = Served::start(Protocol::Http2, builder).await;
        [served.fetch("GET /openapi.json").await.0, served.fetch("GET /docs").await.0]
    };
    let api = OpenApi::new("</title>", "2");
    assert_eq!(statuses(builder()).await, [404, 404]);
    assert_eq!(statuses(builder().openapi(api.clone().page("/docs"))).await, [401, 401]);
    let api = api.public();
    assert_eq!(statuses(builder().openapi(api.clone())).await, [200, 404]);

    let served =
        Served::start(Protocol::Http1, builder().openapi(api.at("/api.json").page("/docs"))).await;
    assert!(served.fetch("GET /api.json").await.1.contains("This needs the role `x`."));
    let page = served.fetch("GET /docs").await.1;
    assert!(
        page.contains("<title>&lt;/title></title>") && page.contains(r#"["/docs","/api.json"]"#)
    );
}

#[tokio::test]
async fn a_type_with_no_schema_fails_only_an_app_that_wants_a_document() {
    app("undescribed").build().await.unwrap().close().await.unwrap();
    let error = app("undescribed")
        .openapi(OpenApi::new("Vague", "1"))
        .build()
        .await
        .unwrap_err()
        .to_string();
    assert_eq!(error.matches("`Json<Plain>` cannot be described").count(), 2, "{error}");
    assert!(error.contains("JsonSchema") && error.contains("openapi.rs:"), "{error}");
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Basket {
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Line {
    sku: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Envelope<T> {
    data: T,
}

mod old {
    #[derive(serde::Serialize, schemars::JsonSchema)]
    pub(super) struct Filter;
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Filter {
    line: Option<Line>,
    open: bool,
}

#[controller]
struct Shapes;

#[controller(group = "shapes")]
impl Shapes {
    #[post("/basket")]
    async fn basket(&self, basket: Json<Basket>, _: Query<Filter>) -> Json<Basket> {
        basket
    }

    #[post("/note")]
    async fn note(
        &self,
        note: Json<Envelope<Stars>>,
        _: Header<Authorization<Bearer>>,
    ) -> Json<Envelope<Stars>> {
        note
    }

    #[post("/lines")]
    async fn lines(
        &self,
        _: Json<Envelope<Filter>>,
        _: Option<Header<Authorization<Basic>>>,
    ) -> Json<Envelope<Vec<Line>>> {
        Json(Envelope { data: Vec::new() })
    }

    #[get("/old")]
    async fn old(&self) -> Json<old::Filter> {
        Json(old::Filter)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Stars {
    #[serde(default)]
    count: u8,
}

async fn shapes() -> Value {
    let served =
        Served::start(Protocol::Http1, app("shapes").openapi(OpenApi::new("Shapes", "1"))).await;
    serde_json::from_str(&served.fetch("GET /openapi.json").await.1).unwrap()
}

#[tokio::test]
async fn a_schema_is_named_after_its_type_and_stands_twice_only_if_its_shapes_differ() {
    let schemas = &shapes().await["components"]["schemas"];
    let expected = [
        "Basket",
        "Envelope_Array_Line",
        "Envelope_Filter",
        "Envelope_Stars",
        "Envelope_StarsInput",
        "Line",
        "ProblemDetails",
        "Stars",
        "StarsInput",
        "old_Filter",
        "openapi_Filter",
    ];
    assert_eq!(keys(schemas), expected);
    assert_eq!(
        schemas["Envelope_StarsInput"]["properties"]["data"]["$ref"],
        "#/components/schemas/StarsInput"
    );
}

#[tokio::test]
async fn a_nested_query_is_a_deep_object_and_a_checkbox_is_not_required() {
    let parameters = &shapes().await["paths"]["/basket"]["post"]["parameters"];
    assert_eq!([&parameters[0]["name"], &parameters[0]["style"]], ["line", "deepObject"]);
    assert_eq!(
        (&parameters[1]["name"], &parameters[1]["required"]),
        (&json!("open"), &json!(false))
    );
}

#[tokio::test]
async fn the_authorization_header_is_a_security_scheme() {
    let document = shapes().await;
    let (note, lines) = (&document["paths"]["/note"]["post"], &document["paths"]["/lines"]["post"]);
    assert_eq!((&note["security"], &note["parameters"]), (&json!([{"bearer": []}]), &Value::Null));
    assert_eq!(lines["security"], json!([{"basic": []}, {}]));
    assert_eq!(
        document["components"]["securitySchemes"]["basic"],
        json!({"type": "http", "scheme": "basic"})
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[expect(dead_code)]
enum Payment {
    Card { number: String },
    Cash,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Colours {
    colour: Option<String>,
    sizes: Vec<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Checkout {
    #[serde(flatten)]
    payment: Payment,
    filter: Colours,
    labels: std::collections::BTreeMap<String, String>,
    search: Search,
}

#[controller]
struct Till;

#[controller(group = "till")]
impl Till {
    #[get("/")]
    async fn pay(&self, _: Query<Checkout>) {}
}

#[tokio::test]
async fn a_query_lists_the_fields_of_a_flattened_enum_and_requires_only_what_it_needs() {
    let served =
        Served::start(Protocol::Http1, app("till").openapi(OpenApi::new("Till", "1"))).await;
    let document: Value = serde_json::from_str(&served.fetch("GET /openapi.json").await.1).unwrap();
    let parameters = document["paths"]["/"]["get"]["parameters"].as_array().unwrap();
    let required: Value = parameters
        .iter()
        .map(|one| (one["name"].as_str().unwrap(), one["required"].clone()))
        .collect();
    assert_eq!(
        required,
        json!({"kind": true, "number": false, "filter": false, "labels": false, "search": true})
    );
    assert_eq!(served.fetch("GET /?kind=Cash&search[text]=a").await.0, 204);
}
