//! Limits how much `h2` reads from the socket in one poll of the connection's task.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::server::wire::Wire;

/// How much `h2` may read before the connection's task yields, so that the streams' tasks can consume the data.
const MOST_AT_ONCE: usize = 64 * 1024;

/// A connection's input, limited for each poll. Otherwise `h2` would read for as long as data arrives, into queues that
/// the memory budget does not count.
pub(super) struct Paced<'a> {
    pub(super) wire: &'a Wire,
    /// The bytes read in this poll of the task.
    pub(super) read: &'a AtomicUsize,
}

impl AsyncRead for Paced<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.read.load(Relaxed);
        if read >= MOST_AT_ONCE {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let result = ready!(Pin::new(&mut self.wire).poll_read(cx, buffer));
        self.read.store(read + buffer.filled().len(), Relaxed);
        Poll::Ready(result)
    }
}
