use garde::Validate;
use lily::prelude::*;
use lily_tests::{Protocol, Served, app, logged, ms, request};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, Validate)]
struct Order {
    #[garde(length(min = 1))]
    customer: String,
    #[garde(dive)]
    lines: Vec<Line>,
}

#[derive(Deserialize, Validate)]
struct Line {
    #[garde(range(min = 1))]
    quantity: u32,
}

#[derive(Debug, thiserror::Error, Problem)]
enum ShopError {
    #[error("Only {0} are left.")]
    #[problem(status = 409)]
    OutOfStock(u32),
    #[error("the warehouse at secret-host-one is down")]
    #[problem(status = 502)]
    Warehouse,
    #[error("the table secret-table-two is gone")]
    Database,
}

#[derive(Debug, thiserror::Error, Problem)]
#[error("the checkout failed")]
struct CheckoutError(#[from] ShopError);

#[derive(Debug, thiserror::Error, Problem)]
enum AppError {
    #[error(transparent)]
    Shop(#[from] ShopError),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

#[controller]
struct Shop;

#[controller("/", group = "errors")]
impl Shop {
    #[post("/json")]
    async fn json(&self, _: Json<Order>) {}

    #[post("/list")]
    async fn list(&self, _: Option<Json<Vec<Line>>>) {}

    #[post("/form")]
    async fn form(&self, _: Form<Line>) {}

    #[get("/query")]
    async fn query(&self, Query(_): Query<Line>) {}

    #[get("/fail/{how}")]
    async fn fail(&self, how: String) -> Result<(), ShopError> {
        Err(match &*how {
            "stock" => ShopError::OutOfStock(2),
            "warehouse" => ShopError::Warehouse,
            _ => ShopError::Database,
        })
    }

    #[get("/passed-on")]
    async fn passed_on(&self) -> Result<()> {
        Err(CheckoutError(ShopError::OutOfStock(3)))?
    }

    #[get("/wrapped")]
    async fn wrapped(&self) -> Result<(), AppError> {
        Err(ShopError::OutOfStock(4))?
    }

    #[get("/panic")]
    async fn panic(&self) {
        panic!("on purpose");
    }

    #[get("/slow")]
    #[timeout("10ms")]
    async fn slow(&self) {
        std::future::pending().await
    }
}

#[tokio::test]
async fn a_type_with_rules_is_checked_wherever_it_is_extracted() {
    let served = Served::start(Protocol::Http1, app("errors")).await;
    let mut client = served.client().await;
    let (json, form) = ("application/json", "application/x-www-form-urlencoded");
    let order = r#"{"customer":"","lines":[{"quantity":1},{"quantity":0}]}"#;
    for (line, media_type, body, fields) in [
        ("POST /json", json, order, &["customer", "lines[1].quantity"][..]),
        ("POST /json", json, r#"{"customer":"a","lines":[]}"#, &[]),
        ("POST /list", json, r#"[{"quantity":0}]"#, &["[0].quantity"]),
        ("POST /list", json, "", &[]),
        ("POST /form", form, "quantity=0", &["quantity"]),
        ("GET /query?quantity=0", form, "", &["quantity"]),
        ("GET /query?quantity=1", form, "", &[]),
    ] {
        let reply = client.send(request(line).header("content-type", media_type), body).await;
        if fields.is_empty() {
            assert_eq!(reply.status(), 204, "{line}");
        } else {
            let problem = reply.problem(422).await;
            let listed = problem["errors"].as_array().unwrap().iter().map(|fault| &fault["field"]);
            assert_eq!(listed.collect::<Vec<_>>(), fields, "{line}");
        }
    }
    served.stop().await;
}

#[tokio::test]
async fn a_problem_shows_a_clients_mistake_and_hides_the_servers() {
    let served = Served::start(Protocol::Http1, app("errors")).await;
    let mut client = served.client().await;
    for (path, detail) in [
        ("/fail/stock", "Only 2 are left."),
        ("/passed-on", "Only 3 are left."),
        ("/wrapped", "Only 4 are left."),
    ] {
        assert_eq!(client.call(&format!("GET {path}")).await.problem(409).await["detail"], detail);
    }
    for (how, status, cause) in
        [("warehouse", 502, "secret-host-one"), ("other", 500, "secret-table-two")]
    {
        let problem = client.call(&format!("GET /fail/{how}")).await.problem(status).await;
        assert!(!problem.to_string().contains("secret"), "{problem}");
        assert!(!logged(cause).is_empty());
    }
    served.stop().await;
}

#[tokio::test]
async fn one_function_reshapes_every_error() {
    let builder = app("errors").settings(|s| s.request.cooperation = ms(10)).map_errors(
        |error, request, response| {
            assert_ne!(request.uri().path(), "/fail/twice", "on purpose");
            let body = json!({"code": error.status().as_u16(), "path": request.uri().path()});
            response.map(|_| body.to_string().into())
        },
    );
    let served = Served::start(Protocol::Http1, builder).await;
    let mut client = served.client().await;
    for (path, status) in [
        ("/fail/stock", 409),
        ("/query", 400),
        ("/nowhere", 404),
        ("/json", 405),
        ("/panic", 500),
        ("/slow", 504),
    ] {
        let reply = client.call(&format!("GET {path}")).await;
        assert_eq!(reply.status(), status);
        assert_eq!(reply.json().await, json!({"code": status, "path": path}));
    }
    client.call("GET /fail/twice").await.problem(500).await;
    served.close().await.unwrap();
}

#[derive(Debug, thiserror::Error, Problem)]
enum Wrapper {
    #[error(transparent)]
    Anyhow(anyhow::Error),
    #[error(transparent)]
    Boxed(Box<ShopError>),
    #[error(transparent)]
    Erased(lily::BoxError),
    #[error("{0}")]
    Quoted(lily::Error),
    #[error("{0}")]
    Text(String),
}

#[test]
fn a_problem_keeps_its_status_inside_each_wrapper_that_can_be_seen_into() {
    let problem = || ShopError::OutOfStock(2);
    let errors = [
        Error::from(anyhow::Error::from(problem())),
        Error::from(anyhow::Error::from(problem()).context("in the checkout")),
        Error::from(anyhow::anyhow!("the count was 0").context(problem())),
        Error::from(std::io::Error::other(problem())),
        Error::from(Box::new(problem())),
        Error::from(Arc::new(problem())),
        Error::from(Wrapper::Anyhow(problem().into())),
        Error::from(Wrapper::Boxed(problem().into())),
        Error::from(Wrapper::Erased(problem().into())),
        Error::from(Wrapper::Quoted(problem().into())),
    ];
    for (index, error) in errors.iter().enumerate() {
        assert_eq!(
            (error.status().as_u16(), error.message()),
            (409, Some("Only 2 are left.")),
            "{index}"
        );
    }
    assert_eq!(Error::from(Wrapper::Text("a".into())).status(), 500);
}
