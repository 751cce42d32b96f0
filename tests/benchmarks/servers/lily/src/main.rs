//! Each app on Lily, with its default settings.

mod api;
mod json;

use lily::prelude::*;
use workload::launch::{self, Options, announce};

#[lily::main]
async fn main() -> lily::Result<()> {
    let options = Options::from_command_line();
    let builder = AppBuilder::new(options.address().to_string()).tls_disabled();
    let builder = match options.app {
        launch::App::Json => json::configure(builder),
        launch::App::Api => api::configure(builder),
    };
    let app = builder.build().await?;

    let announcement = async { app.listening().await.map(announce) };
    let (served, announced) = lily::tokio::join!(app.start(), announcement);
    served?;
    announced?;
    Ok(())
}
