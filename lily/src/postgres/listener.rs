use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;

use tokio_postgres::{AsyncMessage, Client, Notification};

use super::server::{Driver, Server};
use crate::{Error, ExecutionCancellation, Result};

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
    /// The driver ends when this is dropped.
    _client: Client,
    driver: Driver,
    cancellation: ExecutionCancellation,
    /// What arrived together with the answer to `LISTEN`.
    early: VecDeque<Notification>,
}

impl Listener {
    pub(super) async fn open(
        server: &Server,
        channel: &str,
        cancellation: ExecutionCancellation,
    ) -> Result<Self> {
        let (client, mut driver) = server.connect().await?;
        let listen = format!("LISTEN \"{}\"", channel.replace('"', "\"\""));
        let mut early = VecDeque::new();
        let receive = async {
            loop {
                early.push_back(next_notification(&mut driver).await?);
            }
        };
        tokio::select! {
            listening = client.batch_execute(&listen) => listening?,
            lost = receive => return lost,
        }
        Ok(Self { _client: client, driver, cancellation, early })
    }

    /// The next notification. It fails at the signal, and when the connection is lost: listen again
    /// then, and look at the data, since what was sent meanwhile is gone. Cancel safe.
    pub async fn recv(&mut self) -> Result<Notification> {
        match self.early.pop_front() {
            Some(notification) => Ok(notification),
            None => self.cancellation.run(next_notification(&mut self.driver)).await?,
        }
    }
}

async fn next_notification(driver: &mut Driver) -> Result<Notification> {
    loop {
        match poll_fn(|cx| driver.poll_message(cx)).await.transpose()? {
            Some(AsyncMessage::Notification(notification)) => return Ok(notification),
            Some(_) => {}
            None => return Err(Error::internal("the connection is closed")),
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
