//! The real app, in memory. Each test has a new database, so they run in parallel.

use lily::prelude::*;
use lily::testing::TestApp;
use serde_json::{Value, json};

async fn start() -> Result<TestApp> {
    Ok(TestApp::start(starter::app().test_database::<starter::Db>().await?).await?)
}

/// Gives the new user's `Authorization` header.
async fn sign_up(app: &TestApp, name: &str) -> String {
    let session: Value = app
        .post("/users")
        .json(&json!({ "name": name, "password": "correct horse" }))
        .await
        .json()
        .await;
    format!("Bearer {}", session["token"].as_str().unwrap())
}

#[lily::test(real_time)]
async fn a_user_signs_in_with_the_right_password_only() -> Result<()> {
    let app = start().await?;
    sign_up(&app, "ada").await;
    for (path, name, password, status) in [
        ("/sessions", "Ada", "correct horse", 200),
        ("/sessions", "ada", "wrong horse", 401),
        ("/sessions", "bob", "correct horse", 401),
        ("/users", "ADA", "another horse", 409),
        ("/users", "bob", "short", 422),
    ] {
        let answer = app.post(path).json(&json!({ "name": name, "password": password })).await;
        assert_eq!(answer.status(), status, "{path} {name} {password}");
    }
    assert_eq!(app.get("/tasks").await.status(), 401);
    assert_eq!(app.get("/tasks").header("authorization", "Bearer guess").await.status(), 401);
    Ok(())
}

#[lily::test(real_time)]
async fn only_its_owner_reaches_a_task() -> Result<()> {
    let app = start().await?;
    let (ada, bob) = (sign_up(&app, "ada").await, sign_up(&app, "bob").await);
    let add = |title: &str| {
        app.post("/tasks").header("authorization", &ada).json(&json!({ "title": title }))
    };
    assert_eq!(add("").await.status(), 422);
    assert_eq!(add("Buy milk").await.status(), 201);

    let done = json!({ "id": 1, "title": "Buy milk", "done": true });
    for (user, status) in [(&bob, 404), (&ada, 200)] {
        assert_eq!(
            app.put("/tasks/1").header("authorization", user).json(&done).await.status(),
            status
        );
        assert_eq!(app.get("/tasks/1").header("authorization", user).await.status(), status);
    }
    assert_eq!(app.get("/tasks/1").header("authorization", &ada).await.json::<Value>().await, done);
    for (user, status) in [(&bob, 404), (&ada, 204), (&ada, 404)] {
        assert_eq!(app.delete("/tasks/1").header("authorization", user).await.status(), status);
    }
    Ok(())
}

#[lily::test(real_time)]
async fn tasks_come_in_pages() -> Result<()> {
    let app = start().await?;
    let ada = sign_up(&app, "ada").await;
    for title in ["one", "two", "three"] {
        app.post("/tasks").header("authorization", &ada).json(&json!({ "title": title })).await;
    }
    let first: Value = app.get("/tasks?limit=2").header("authorization", &ada).await.json().await;
    assert_eq!(first["items"][1]["title"], "two");
    let path = format!("/tasks?limit=2&after={}", first["next"]);
    let last: Value = app.get(&path).header("authorization", &ada).await.json().await;
    assert_eq!(
        last,
        json!({ "items": [{ "id": 3, "title": "three", "done": false }], "next": null })
    );
    Ok(())
}

#[lily::test(real_time)]
async fn health_and_the_document_need_no_token() -> Result<()> {
    let app = start().await?;
    for path in ["/health/ready", "/openapi.json", "/docs"] {
        assert_eq!(app.get(path).await.status(), 200, "{path}");
    }
    Ok(())
}
