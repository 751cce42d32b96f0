//! A message board for a browser: a static page, a signed cookie, a validated form, an upload, an
//! event stream and a WebSocket. Start it with `LILY__COOKIES__SECRET=$(openssl rand -hex 32)`, and
//! open <http://localhost:8080>. `LILY__BOARD__PARTNER` names another origin that may use it,
//! and `BOARD_FOLDER` another folder to serve.

mod posts;
mod session;

use lily::AllowOrigin;
use lily::prelude::*;

#[config("board")]
#[derive(serde::Deserialize)]
struct BoardConfig {
    partner: Option<String>,
}

impl AllowOrigin for BoardConfig {
    async fn allows(&self, origin: &str) -> Result<bool> {
        Ok(self.partner.as_deref() == Some(origin))
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let own_page = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/board/public");
    let folder = std::env::var_os("BOARD_FOLDER").unwrap_or_else(|| own_page.into());
    let app = AppBuilder::from_config()
        .tls_disabled()
        .cors(Cors::new().allow_origins_from::<BoardConfig>().allow_credentials())
        .middleware_value(Compression::new())
        .files("/", Folder::new(folder))
        .build()
        .await?;
    app.start().await?;
    Ok(())
}
