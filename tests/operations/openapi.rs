use garde::Validate;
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
    assert_eq!(statuses(builder().openapi(api.clone())).await, [200, 404]);

    let served =
        Served::start(Protocol::Http1, builder().openapi(api.at("/api.json").page("/docs"))).await;
    assert!(served.fetch("GET /api.json").await.1.contains("This needs the role `x`."));
    let page = served.fetch("GET /docs").await.1;
    assert!(page.contains("<title>&lt;/title></title>") && page.contains("url:\"/api.json\""));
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

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Unchecked {
    initial: char,
    corner: (u8, i16),
    #[garde(length(min = 3))]
    name: String,
}

#[controller]
struct Forgetful;

#[controller(group = "unchecked")]
impl Forgetful {
    #[post("/")]
    async fn add(&self, _body: Json<Unchecked>) {}
}

#[tokio::test]
async fn a_rule_that_the_document_would_state_and_nothing_checks_fails_the_build() {
    let error = app("unchecked").openapi(OpenApi::new("Lax", "1")).build().await.unwrap_err();
    assert!(error.to_string().contains("`Json<Unchecked>` has a rule for `name`"), "{error}");
}
