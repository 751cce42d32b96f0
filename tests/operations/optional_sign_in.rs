//! `Jwt` as a value, and `RequireUser`.

use std::time::Duration;

use lily::jwt::{Jwt, JwtConfig, Tokens};
use lily::openapi::OpenApi;
use lily::prelude::*;
use lily::testing::TestApp;
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
struct User {
    sub: String,
}

#[derive(serde::Deserialize)]
struct Partner(User);

impl Principal for User {
    fn id(&self) -> &str {
        &self.sub
    }
}

impl Principal for Partner {
    fn id(&self) -> &str {
        &self.0.sub
    }
}

#[controller]
struct Articles;

#[controller(group = "optional")]
impl Articles {
    #[get("/feed")]
    #[post("/feed")]
    async fn feed(&self, user: Option<Local<User>>) -> String {
        user.map_or("stranger".to_owned(), |user| user.sub.clone())
    }

    #[get("/me")]
    #[guard(RequireUser)]
    async fn me(&self, user: Local<User>) -> String {
        user.sub.clone()
    }

    #[get("/login")]
    #[skip_guard(Jwt<User>)]
    async fn login(&self) {}
}

#[controller]
struct Careless;

#[controller(group = "careless")]
impl Careless {
    #[get("/")]
    async fn me(&self, _user: Local<User>) {}
}

fn builder(group: &str, guard: Jwt<User>) -> AppBuilder {
    let config = JwtConfig::new("issuer", "audience")
        .with_secret("thirty-two bytes, or a few more than that");
    lily_tests::app(group).instance(Arc::new(config)).guard_value(guard)
}

async fn start(guard: Jwt<User>) -> Result<(TestApp, String)> {
    let app =
        TestApp::start(builder("optional", guard).openapi(OpenApi::new("A", "1").public())).await?;
    let token = app
        .container()
        .get::<Tokens>()?
        .issue(&json!({ "sub": "ada" }), Duration::from_secs(60))?;
    Ok((app, token))
}

#[lily::test]
async fn no_token_passes_a_bad_one_does_not_and_require_user_wants_one() -> Result<()> {
    let (app, token) = start(Jwt::optional().scheme("Token")).await?;
    let get = |target, credentials: &str| app.get(target).header("authorization", credentials);
    assert_eq!(app.get("/feed").await.text().await, "stranger");
    assert_eq!(get("/feed", &format!("Bearer {token}")).await.text().await, "stranger");
    assert_eq!(get("/me", &format!("token  {token}")).await.text().await, "ada");
    assert_eq!(get("/login", "Token bad").await.status(), 204);
    for request in [app.get("/me"), get("/feed", "Token bad"), get("/feed", "Token")] {
        let response = request.await;
        assert_eq!(
            (response.status().as_u16(), response.headers()["www-authenticate"].to_str()?),
            (401, "Token")
        );
    }
    let document: Value = app.get("/openapi.json").await.json().await;
    let security = |path: &str| &document["paths"][path]["get"]["security"];
    assert_eq!(
        (security("/feed"), security("/me")),
        (&json!([{ "token": [] }, {}]), &json!([{ "token": [] }]))
    );
    assert_eq!(document["components"]["securitySchemes"].as_object().unwrap().len(), 1);
    Ok(())
}

#[lily::test]
async fn a_token_in_a_cookie_stands_behind_the_check_for_forgery() -> Result<()> {
    let (app, token) = start(Jwt::optional().cookie("session")).await?;
    let post = |site, cookie: &str| {
        app.post("/feed").header("sec-fetch-site", site).header("cookie", cookie)
    };
    let session = format!("theme=dark; session={token}");
    assert_eq!(post("same-origin", &session).await.text().await, "ada");
    assert_eq!(post("cross-site", &session).await.status(), 403);
    assert_eq!(post("cross-site", "theme=dark").await.text().await, "stranger");
    assert_eq!(post("same-origin", "session=bad").await.status(), 401);

    let (app, token) = start(Jwt::required().cookie("session")).await?;
    assert_eq!(app.get("/feed").bearer(&token).await.status(), 401);
    Ok(())
}

#[lily::test]
async fn a_local_that_a_stranger_would_lack_fails_the_build() -> Result<()> {
    let optional = || builder("careless", Jwt::optional());
    for protected in [
        builder("careless", Jwt::required()),
        optional().guard::<RequireUser>(),
        optional().guard_value(RequireRole::new("clerk")),
    ] {
        protected.build().await?.close().await?;
    }
    let too_early =
        lily_tests::app("careless").guard::<RequireUser>().guard_value(Jwt::<User>::optional());
    for open in [
        optional(),
        too_early,
        lily_tests::app("careless")
            .guard::<Jwt<Partner>>()
            .guard_value(Jwt::<User>::optional())
            .guard::<RequireUser>(),
        optional().guard_value(Jwt::<Partner>::optional()).guard::<RequireUser>(),
    ] {
        let error = open.build().await.unwrap_err().to_string();
        assert!(
            error.contains("lets requests pass without one") && error.contains("RequireUser"),
            "{error}"
        );
    }
    Ok(())
}
