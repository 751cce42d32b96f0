use lily::prelude::*;

use super::User;
use crate::database::Database;

/// Where users are kept.
#[async_trait]
pub trait Accounts: Send + Sync {
    /// The user of this name, and the hash of their password.
    async fn find(
        &self,
        name: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<(User, String)>>;

    /// Adds a user, and their tenant if it is new.
    async fn add(
        &self,
        user: &User,
        hash: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<()>;
}

#[service(provides = dyn Accounts)]
struct PostgresAccounts {
    db: Arc<Database>,
}

#[async_trait]
impl Accounts for PostgresAccounts {
    async fn find(
        &self,
        name: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<Option<(User, String)>> {
        let find = "SELECT name, tenant, roles, password_hash FROM users WHERE name = $1";
        let row = self.db.query_opt(cancellation, find, &[&name]).await?;
        Ok(row.map(|row| {
            (User { name: row.get(0), tenant: row.get(1), roles: row.get(2) }, row.get(3))
        }))
    }

    async fn add(
        &self,
        user: &User,
        hash: &str,
        cancellation: &ExecutionCancellation,
    ) -> Result<()> {
        let User { name, tenant, roles } = user;
        self.db
            .transaction(cancellation, async |db| {
                db.execute("INSERT INTO tenants VALUES ($1) ON CONFLICT DO NOTHING", &[tenant])
                    .await?;
                db.execute(
                    "INSERT INTO users VALUES ($1, $2, $3, $4)",
                    &[name, tenant, &hash, roles],
                )
                .await?;
                Ok(())
            })
            .await
    }
}
