//! Detects whether a pooler, such as PgBouncer, is in session mode or in transaction mode.

use std::time::Duration;

use lily::Result;
use tokio::time::timeout;

use super::link::column;
use super::server::Server;
use super::session::Session;

/// How long a notification can take, once the `NOTIFY` has been answered.
const DELIVERY_TIME: Duration = Duration::from_secs(1);

/// Whether the pooler is in session mode, in which a client keeps its server session between transactions. The probe
/// sends a notification to the idle `listener`, which only receives it in that mode.
pub(super) async fn keeps_sessions(server: &Server, listener: &mut Session) -> Result<bool> {
    let channel = format!("lily_probe_{}", fastrand::u64(..));
    let pid = "SELECT pg_catalog.pg_backend_pid()";
    let mut notifier = server.sign_in(&listener.link.endpoint).await?;
    let listening = listener.ask(&format!("LISTEN {channel};{pid}")).await?;
    let notifying = notifier.ask(&format!("NOTIFY {channel};{pid}")).await?;
    notifier.close().await;
    let is_notified = column(&listening, 0) != column(&notifying, 0)
        && matches!(timeout(DELIVERY_TIME, listener.notification()).await, Ok(Ok(_)));
    listener.ask(&format!("UNLISTEN {channel}")).await?;
    Ok(is_notified)
}
