//! `AppBuilder::inspect`.

use lily::prelude::*;
use lily_tests::app;

#[config("unset")]
#[derive(serde::Deserialize)]
struct UnsetConfig {
    _secret: String,
}

struct Database;

#[service(group = "inspected")]
impl Database {
    fn new(_: Arc<UnsetConfig>) -> Self {
        unreachable!("nothing is constructed")
    }
}

#[service(scoped)]
struct Table<T: Send + Sync>(Arc<Database>, #[init] Option<T>);

#[controller]
struct Refunds(#[expect(dead_code)] Scoped<Table<u8>>);

#[controller("/refunds", group = "inspected")]
#[middleware(ETag)]
impl Refunds {
    #[post("/")]
    #[guard(RequireRole::new("clerk"))]
    #[timeout("5s")]
    #[body_limit("1KiB")]
    async fn grant(&self, table: Service<Table<u8>>) {
        let _ = (&table.0, table.1);
    }

    #[get("/policy")]
    #[skip_guard(RequireUser)]
    async fn policy(&self) {}
}

#[lily::test]
async fn an_inspection_shows_what_each_route_inherits_and_constructs_nothing() -> Result<()> {
    let builder = app("inspected")
        .prefix("/api")
        .guard::<RequireUser>()
        .health()
        .admin_address("127.0.0.1:0");
    let builder =
        builder.settings(|it| (it.request.body_limit, it.request.upload_limit) = (2048, 4096));
    let inspection = builder.inspect().await?;
    let table = inspection.to_string();
    let expected = [
        "| `POST /api/refunds` | `Refunds::grant` | `RequireUser`, `RequireRole (clerk)` | `ETag` | 5s | 1.0 KiB | 1.0 KiB |",
        "| `GET /api/refunds/policy` | `Refunds::policy` | **none** | `ETag` | 30s | 2.0 KiB | 4.0 KiB |",
        "| `GET /health/live` (admin) | `liveness` | **none** |  | 30s | 2.0 KiB | 4.0 KiB |",
    ];
    assert_eq!(Vec::from_iter(table.lines().skip(2).take(3)), expected);
    let expected = [
        "flowchart LR",
        "c0([\"Refunds\"])",
        "c0 -.-> s2",
        "c1([\"Refunds::grant\"])",
        "c1 --> s2",
        "s0[\"UnsetConfig [unset]\"]",
        "s1[\"Database\"]",
        "s1 --> s0",
        "s2[\"Table#lt;u8#gt; (scoped)\"]",
        "s2 --> s1",
    ];
    assert_eq!(Vec::from_iter(inspection.mermaid.lines().map(str::trim)), expected);
    assert!(
        app("inspected").inspect().await.unwrap_err().to_string().contains("cannot be skipped")
    );
    Ok(())
}
