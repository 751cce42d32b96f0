#![deny(warnings)]

use lily::prelude::*;

#[controller]
struct Public;

#[controller("/")]
impl Public {
    #[get("/a-b")]
    #[get("/a_b")]
    #[get("/a/b")]
    #[get("/a.b")]
    #[get("/aB")]
    #[get("/ab")]
    #[get("/PARAM")]
    #[route("M-SEARCH", "/ab")]
    async fn alike(&self) {}

    #[get("/{name}")]
    async fn by_name(&self, _name: String) {}
}

#[controller]
struct Admin;

#[controller("/", group = "admin area")]
impl Admin {
    #[get("/{id}")]
    async fn by_id(&self, _id: u64) {}
}

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().group("admin area").build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["GET /{id} -> Admin::by_id"]);
    app.close().await?;
    Ok(())
}
