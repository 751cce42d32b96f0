//! A middleware that holds a lease on a document while a request works on it, and a termination hook
//! that releases the lease when the request never comes back. `POST /documents/a/hang` times out
//! after a second; `POST /documents/a/edit` gets 409 until then, and succeeds afterwards.

use std::collections::HashSet;

use lily::prelude::*;
use lily::tokio::sync::Mutex;
use lily::tracing::info;

/// Stands for a lock server. Releasing is async, so a destructor could not do it.
#[service]
struct Leases {
    #[init]
    held: Mutex<HashSet<String>>,
}

struct Lease(String);

impl Leases {
    async fn acquire(&self, document: String) -> Result<Lease> {
        if !self.held.lock().await.insert(document.clone()) {
            return Err(Error::conflict("Someone else is working on this document."));
        }
        info!(document, "lease acquired");
        Ok(Lease(document))
    }

    async fn release(&self, lease: &Lease) {
        self.held.lock().await.remove(&lease.0);
    }
}

#[middleware]
struct Exclusive {
    leases: Arc<Leases>,
}

impl Middleware for Exclusive {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let document = exchange.request().param("document").unwrap_or_default().into_owned();
        let lease = self.leases.acquire(document).await?;
        exchange.termination_state_mut().insert(lease);

        let response = next.run(exchange).await;

        // It stays in the state while it is released, since this await can be cut short too.
        if let Some(lease) = exchange.termination_state_mut().get::<Lease>() {
            self.leases.release(lease).await;
        }
        Ok(response)
    }

    async fn on_request_termination(
        &self,
        context: &mut TerminationContext<'_>,
        cleanup: CleanupCancellation,
    ) -> Result<()> {
        if let Some(lease) = context.state_mut().remove::<Lease>() {
            cleanup.run(self.leases.release(&lease)).await?;
            info!(document = lease.0, reason = %context.reason(), "lease released by the hook");
        }
        Ok(())
    }
}

#[controller]
struct Documents;

#[controller("/documents/{document}")]
#[middleware(Exclusive)]
impl Documents {
    #[post("/edit")]
    async fn edit(&self, document: String) -> String {
        format!("edited {document}\n")
    }

    /// Ignores its signal, so Lily drops it, and the middleware around it with it.
    #[post("/hang")]
    #[timeout("1s")]
    async fn hang(&self) {
        std::future::pending().await
    }
}

#[lily::main]
async fn main() -> Result<()> {
    AppBuilder::from_config().tls_disabled().build().await?.start().await?;
    Ok(())
}
