//! Receives `NOTIFY` messages on a dedicated connection, and pings the server to detect a dead one.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use lily::{Error, ExecutionCancellation, Result};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Notification;

use super::server::Server;
use super::session::{Session, next_notification};

const NO_SESSION: &str = "`listen` needs a session of its own, which a pooler in transaction mode does not \
    give. Use a second `Postgres`, whose URL names the server itself";

/// A connection that receives what `NOTIFY` sends. See [`Postgres::listen`](super::Postgres::listen).
///
/// ```
/// use lily::postgres::Postgres;
/// use lily::prelude::*;
///
/// async fn follow(db: &Postgres, cancellation: &ExecutionCancellation) -> Result<()> {
///     let mut listener = db.listen(cancellation, "prices").await?;
///     loop {
///         println!("{}", listener.recv().await?.payload());
///     }
/// }
/// ```
pub struct Listener {
    session: Session,
    cancellation: ExecutionCancellation,
    /// Notifications that arrived before `open` had the answer to `LISTEN`.
    early: VecDeque<Notification>,
    /// How often the server is pinged, and how long it has to answer.
    interval: Duration,
    next_ping: Instant,
}

impl Listener {
    pub(super) async fn open(
        server: &Server,
        channel: &str,
        cancellation: ExecutionCancellation,
    ) -> Result<Self> {
        let (mut session, interval) = (Box::pin(server.connect()).await?, server.timeout);
        if session.link.is_behind_pooler() {
            return Err(Error::internal(NO_SESSION));
        }
        let listen = format!("LISTEN \"{}\"", channel.replace('"', "\"\""));
        let mut early = VecDeque::new();
        let receive = async {
            loop {
                early.push_back(next_notification(&mut session.driver).await?);
            }
        };
        tokio::select! {
            listening = timeout(interval, session.client.batch_execute(&listen)) => listening??,
            lost = receive => return lost,
        }
        Ok(Self { session, cancellation, early, interval, next_ping: Instant::now() + interval })
    }

    /// Waits for the next notification.
    ///
    /// # Errors
    /// If the cancellation signal fires (504 for the deadline, otherwise 503), or the connection is lost or does not
    /// answer a ping (500). After a loss, listen again and re-read the data: notifications sent meanwhile are gone.
    ///
    /// # Cancel safety
    /// Cancel safe: dropping the future loses no notification.
    pub async fn recv(&mut self) -> Result<Notification> {
        if let Some(notification) = self.early.pop_front() {
            return Ok(notification);
        }
        loop {
            let next = timeout_at(self.next_ping, self.session.notification());
            if let Ok(notification) = self.cancellation.run(next).await? {
                return notification;
            }
            if self.session.link.is_waiting.load(SeqCst) {
                self.session.link.cut();
                return Err(Error::internal("the listener's connection has gone silent"));
            }
            // One poll sends the ping. At the next timeout, `is_waiting` tells whether it is still unanswered.
            self.session.client.check_connection().now_or_never();
            self.next_ping = Instant::now() + self.interval;
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
