use library as _;
use web::prelude::*;

#[controller(crate = web)]
struct Inventory;

#[controller("/stock", group = "clash", crate = web)]
impl Inventory {
    #[get("/{sku}")]
    async fn find(&self, _sku: String) {}
}

#[web::main(crate = web)]
async fn main() -> Result<()> {
    let app = AppBuilder::from_config().tls_disabled().build().await?;
    assert_eq!(app.routes()[0].to_string(), "GET /books/{id} -> Books::find");
    assert_eq!(app.close().await?.disposed, ["Shelf"]);

    let clashing = AppBuilder::from_config().tls_disabled().group("clash");
    let error = clashing.build().await.unwrap_err().to_string();
    for part in ["cannot be told apart", "library/src/lib.rs:", "src/main.rs:9"] {
        assert!(error.contains(part), "{error}");
    }
    Ok(())
}
