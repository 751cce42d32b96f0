use std::time::Duration;

use lily::SseSender;
use lily::prelude::*;
use lily::tokio::sync::broadcast;

use super::EventLog;
use crate::auth::User;

const PAUSE: Duration = Duration::from_millis(500);

/// Wakes this replica's streams when there may be news.
#[service(background)]
pub struct Bell {
    log: Arc<dyn EventLog>,
    #[init(broadcast::Sender::new(256))]
    tenants: broadcast::Sender<Option<Arc<str>>>,
}

impl Bell {
    /// Wakes the streams of one tenant, or of all.
    pub fn ring(&self, tenant: Option<&str>) {
        let _ = self.tenants.send(tenant.map(Arc::from));
    }
}

impl BackgroundService for Bell {
    async fn run(&self, cancellation: ExecutionCancellation) -> Result<()> {
        cancellation.every(PAUSE, || self.log.watch(self, &cancellation)).await
    }
}

#[controller]
struct Events {
    bell: Arc<Bell>,
}

#[controller("/events")]
impl Events {
    /// Follows the tenant's orders, as server-sent events.
    ///
    /// The stream ends after ten minutes, or when its replica stops. With `Last-Event-ID`, any replica goes
    /// on from there. The first event, `ready`, tells where the stream begins.
    #[get("/")]
    #[timeout("10min")]
    async fn follow(
        &self,
        user: Local<User>,
        LastEventId(seen): LastEventId,
        tasks: Tasks,
        cancellation: ExecutionCancellation,
    ) -> Result<Sse> {
        let seen = match seen.and_then(|seen| seen.parse().ok()) {
            Some(seen) => seen,
            None => self.bell.log.last(&user.tenant, &cancellation).await?,
        };
        let ((sender, stream), bell) = (Sse::channel(16), Arc::clone(&self.bell));
        tasks.spawn(async move {
            // After a failure the stream ends, and the client comes back.
            let _ = send_events(&bell, &user.tenant, seen, sender, &cancellation).await;
        });
        Ok(stream)
    }
}

async fn send_events(
    bell: &Bell,
    tenant: &str,
    mut seen: i64,
    sender: SseSender,
    cancellation: &ExecutionCancellation,
) -> Result<()> {
    sender.send(Event::data("{}").event("ready").id(seen.to_string())).await?;
    loop {
        // Before the query, so that nothing slips in between.
        let mut rings = bell.tenants.subscribe();
        let events = bell.log.after(tenant, seen, cancellation).await?;
        for event in &events {
            seen = event.number;
            sender.send(Event::json(event)?.event(&event.kind).id(seen.to_string())).await?;
        }
        while events.is_empty()
            && let Ok(Some(rung)) = cancellation.run(rings.recv()).await?
            && *rung != *tenant
        {}
    }
}
