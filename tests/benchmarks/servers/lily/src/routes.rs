//! The `routes` app.

mod serve;

use lily::prelude::*;

include!(concat!(env!("OUT_DIR"), "/routes.rs"));

#[lily::main]
async fn main() -> Result<()> {
    serve::serve(|builder, _| builder).await
}
