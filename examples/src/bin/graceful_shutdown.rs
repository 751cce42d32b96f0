//! Shows the order of shutdown. Request `/work/3000`, and press Ctrl-C while it runs: the request
//! finishes, and only then is the pool closed. Press Ctrl-C twice, and it is cancelled with a 503.

use std::time::Duration;

use lily::prelude::*;
use lily::tokio::time::sleep;
use lily::tracing::info;

/// Stands for a pool of database connections.
#[service]
struct Pool;

impl ServiceTrait for Pool {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        info!("pool closed");
        Ok(())
    }
}

/// Stands for a connection that one request has borrowed.
#[service(scoped)]
struct Session {
    _pool: Arc<Pool>,
    cancellation: ExecutionCancellation,
}

impl Session {
    async fn query(&self, duration: Duration) -> Result<(), Cancelled> {
        info!("query started");
        self.cancellation.run(sleep(duration)).await
    }
}

impl ServiceTrait for Session {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        info!("session returned");
        Ok(())
    }
}

#[controller]
struct Work;

#[controller("/work")]
impl Work {
    #[get("/{milliseconds}")]
    async fn work(&self, milliseconds: u64, session: Service<Session>) -> Result<&'static str> {
        session.query(Duration::from_millis(milliseconds)).await?;
        Ok("done\n")
    }
}

#[lily::main]
async fn main() -> Result<()> {
    AppBuilder::from_config().tls_disabled().build().await?.start().await?;
    Ok(())
}
