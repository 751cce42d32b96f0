//! A small notes service, which uses all four macros. Start it with `cargo run`.

mod auth;
mod notes;
mod store;
mod timing;

use lily::prelude::*;

#[lily::main]
async fn main() -> Result<()> {
    let app =
        AppBuilder::from_config().tls_disabled().middleware::<timing::Timing>().build().await?;
    app.start().await?;
    Ok(())
}
