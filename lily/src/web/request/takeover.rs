use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::runtime::cancellation::Countdown;
use crate::runtime::time::Alarm;
use crate::support::sync::BoxFuture;

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection that no longer speaks HTTP, with what was already read from it.
pub(crate) type Upgraded = (Box<dyn Io>, Bytes);

type Run = Box<
    dyn for<'a> FnOnce(Upgraded, bool, &'a mut Countdown, &'a mut Alarm) -> BoxFuture<'a, ()>
        + Send,
>;

/// What runs on the connection after a 101, in the request's owner. The mutex is never locked: it only
/// keeps the request `Sync`.
pub(crate) struct Takeover(pub(crate) Box<Mutex<Run>>);

impl Takeover {
    pub(crate) fn run<'a>(
        self,
        connection: Upgraded,
        cancels_on_disconnect: bool,
        countdown: &'a mut Countdown,
        alarm: &'a mut Alarm,
    ) -> BoxFuture<'a, ()> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)(
            connection,
            cancels_on_disconnect,
            countdown,
            alarm,
        )
    }
}
