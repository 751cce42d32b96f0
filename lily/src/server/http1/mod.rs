//! HTTP/1.1 over hyper, with control inverted: Lily polls hyper, and hyper does not run the application's code.
//!
//! hyper drops a handler's future whenever it gives up on a connection, and stops polling a body when the client stops
//! reading. So hyper's service only stores each request in a `Mailbox`. The request's owner (the future that runs its
//! phases) polls hyper, in the same task.
//!
//! Between two requests hyper holds no state that matters, so a connection runs as a series of sessions, each with a
//! new hyper connection. Ending a session frees hyper's buffers while the connection idles, and allows a switch between
//! copied and vectored writes.

mod mailbox;
mod relay;
mod session;

use std::future::poll_fn;
use std::task::Poll;

use tokio::time::Instant;

use self::relay::HyperWaker;
use self::session::{Session, SessionEnd};
use super::connection::{CloseMode, Connection};
use super::idle_timer::{IdleTimer, SHUTDOWN_GRACE};
use crate::runtime::load::Held;
use crate::runtime::time::Alarm;

/// Up to this size, copying a body into the buffer of its head is cheaper than a vectored write.
const SMALL_RESPONSE: u64 = 16 * 1024;
/// After this many small responses in a row, a connection switches to copying.
const SMALL_RUN: u8 = 8;

/// What a connection remembers from one session to the next.
struct History {
    waiting: Waiting,
    small_in_a_row: u8,
}

#[derive(Clone, Copy)]
enum Waiting {
    /// Waiting for the rest of a request head, until this deadline.
    Head(Instant),
    /// Waiting for the first byte of a request, since this instant.
    Idle(Instant),
}

impl History {
    fn note_response(&mut self, length: Option<u64>) {
        let is_small = length.is_some_and(|length| length <= SMALL_RESPONSE);
        self.small_in_a_row = if is_small { self.small_in_a_row.saturating_add(1) } else { 0 };
    }

    /// hyper copies either every body of a session or none. A large download must not be copied, so a connection starts
    /// without copying.
    fn favours_copying(&self) -> bool {
        self.small_in_a_row >= SMALL_RUN
    }
}

pub(super) async fn serve(
    connection: Connection<'_>,
    alarm: &mut Alarm,
    first_head_by: Instant,
) -> CloseMode {
    let mut history = History { waiting: Waiting::Head(first_head_by), small_in_a_row: 0 };
    let relay = HyperWaker::for_this_task().await;
    loop {
        let mut session = Box::pin(Session::run(&connection, &relay, &mut history, alarm));
        let ending = poll_fn(|cx| {
            let ending = relay.around(|| session.as_mut().poll(cx));
            connection.wire.set_cork(false);
            ending
        });
        let ending = ending.await;
        drop(session);
        connection.wire.forget_buffers();
        match ending {
            SessionEnd::Close(close_mode) => return close_mode,
            SessionEnd::Renew => {}
            SessionEnd::Rest { until } => {
                let (mut idle_timer, wire) = (IdleTimer::new(SHUTDOWN_GRACE), connection.wire);
                let has_input = poll_fn(|cx| match wire.poll_has_input(cx) {
                    Poll::Pending if wire.poll_wait(cx, 0, Held::CONNECTION).is_ready() => {
                        false.into()
                    }
                    Poll::Pending => idle_timer.poll_over(cx, alarm, until).map(|()| false),
                    ready => ready,
                });
                if !has_input.await {
                    return CloseMode::Close;
                }
            }
        }
    }
}
