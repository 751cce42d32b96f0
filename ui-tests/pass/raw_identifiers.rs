#![deny(warnings)]

use lily::prelude::*;

#[service]
struct r#Struct {
    #[init(1)]
    r#type: u8,
}

#[controller]
struct Kinds {
    r#ref: Arc<r#Struct>,
}

#[controller("/{in}")]
impl Kinds {
    #[get("/{type}/{größe}")]
    async fn r#match(&self, r#type: String, mut r#in: String, größe: u8) -> String {
        r#in += &r#type;
        format!("{} {größe} {}", r#in, self.r#ref.r#type)
    }
}

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["GET /{in}/{type}/{größe} -> Kinds::match"]);
    app.close().await?;
    Ok(())
}
