//! A connection outside the pool, whose driver is polled by whoever uses it.

use std::future::poll_fn;
use std::sync::Arc;

use lily::{Error, Result};
use tokio_postgres::{AsyncMessage, Client, Notification, SimpleQueryMessage};

use super::link::Link;
use super::wire::Wire;

/// The half of a connection that reads and writes its socket.
pub(super) type Driver = tokio_postgres::Connection<Wire, Wire>;

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) driver: Driver,
    pub(super) link: Arc<Link>,
}

impl Session {
    pub(super) async fn ask(&mut self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        tokio::select! {
            biased;
            answer = self.client.simple_query(sql) => Ok(answer?),
            ended = &mut self.driver => Err(ended.map_or_else(Error::from, |()| closed())),
        }
    }

    /// Waits for the next notification. Cancel safe.
    pub(super) async fn notification(&mut self) -> Result<Notification> {
        next_notification(&mut self.driver).await
    }

    /// Lets the driver send `Terminate`. Without that, the server would log a lost connection.
    pub(super) async fn close(self) {
        drop(self.client);
        let _ = self.driver.await;
    }
}

pub(super) async fn next_notification(driver: &mut Driver) -> Result<Notification> {
    loop {
        match poll_fn(|cx| driver.poll_message(cx)).await.transpose()? {
            Some(AsyncMessage::Notification(notification)) => return Ok(notification),
            Some(_) => {}
            None => return Err(closed()),
        }
    }
}

pub(super) fn closed() -> Error {
    Error::internal("the connection is closed")
}
