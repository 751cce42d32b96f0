//! Runs the service, or only its migrations.

use lily::prelude::*;

#[global_allocator]
static ALLOCATOR: lily::Allocator = lily::Allocator;

#[lily::main]
async fn main() -> Result<()> {
    let app = starter::app();
    match std::env::args().nth(1).as_deref() {
        None => Ok(app.build().await?.start().await?),
        Some("migrate") => {
            let applied = starter::migrations().run(&*app.config()?).await?;
            println!("applied {applied:?}");
            Ok(())
        }
        Some(_) => Err(Error::internal("the only command is `migrate`")),
    }
}
