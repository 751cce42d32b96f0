//! Runs the service, or one of its two commands.

use lily::prelude::*;
use orders::auth::{Accounts, User};

const USAGE: &str =
    "usage: orders | orders openapi FILE | orders add-user TENANT NAME [ROLE].. < password";

#[lily::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => orders::production().build().await?.start().await?,
        [command, file] if command == "openapi" => {
            orders::production().write_openapi(orders::api(), file).await?;
        }
        [command, tenant, name, roles @ ..] if command == "add-user" => {
            add_user(User { name: name.clone(), tenant: tenant.clone(), roles: roles.to_vec() })
                .await?;
        }
        _ => return Err(Error::internal(USAGE)),
    }
    Ok(())
}

async fn add_user(user: User) -> Result<()> {
    let password = std::io::stdin().lines().next().transpose()?.filter(|line| !line.is_empty());
    let hash = orders::auth::hash(&password.ok_or_else(|| Error::internal(USAGE))?)?;
    let services = Container::builder().build().await?;
    let added =
        services.get::<dyn Accounts>()?.add(&user, &hash, &ExecutionCancellation::never()).await;
    services.close().await?;
    added
}
