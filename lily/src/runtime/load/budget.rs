//! The public API through which integrations count memory and files against the app's limits.

use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::SemaphorePermit;

use super::{Held, Hold, Load, Reservation, Wait};
use crate::error::Result;
use crate::support::opaque_debug;

/// The memory, file descriptors and threads that all clients of an app share. See
/// [`Request::budget`](crate::Request::budget).
///
/// Count here what you keep for a client, and the app's limits cover it too.
#[derive(Clone)]
pub struct Budget(pub(crate) Arc<Load>);

impl Budget {
    /// Whether more than half of `server.buffered_bodies` is in use. If so, avoid buffers that only improve speed.
    pub fn is_tight(&self) -> bool {
        self.0.memory.is_tight()
    }

    /// How many bytes to read or to produce at a time. It is fewer while memory is tight.
    pub fn chunk_size(&self) -> usize {
        self.0.memory.portion()
    }

    /// Counts memory that the server itself will free, whether or not it fits. For memory that waits on a client, use
    /// [`client_buffers`](Self::client_buffers), which can cut that client off.
    pub fn reserve_memory(&self, bytes: usize) -> Reservation {
        self.0.reserve(|load| &load.memory, bytes).0
    }

    /// Counts a file that is about to be opened. At the limit it evicts stalled clients and retries.
    ///
    /// # Errors
    /// 503, if no descriptor becomes free within about 300 ms.
    ///
    /// # Cancel safety
    /// Cancel safe. A dropped future leaves nothing counted.
    pub async fn reserve_descriptor(&self) -> Result<Reservation> {
        self.0.reserve_descriptor().await
    }

    /// Waits for one of 32 permits to open a file, which bounds the threads that block.
    ///
    /// # Cancel safety
    /// Dropping the future takes no permit, and loses the caller's place in the queue.
    pub async fn turn_to_open(&self) -> SemaphorePermit<'_> {
        self.0.file_openers.acquire().await.expect("it is never closed")
    }

    /// Waits for one of 32 permits to read from an open file. They are separate from the permits to open, so that new
    /// downloads do not delay running ones.
    ///
    /// # Cancel safety
    /// Dropping the future takes no permit, and loses the caller's place in the queue.
    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        self.0.file_readers.acquire().await.expect("it is never closed")
    }

    /// Begins to count the buffers of a connection that an integration has taken over.
    pub fn client_buffers(&self) -> ClientBuffers {
        ClientBuffers(Hold::new(&self.0))
    }
}

/// Memory that is kept for one client, who is cut off if it stalls or if others need the memory.
pub struct ClientBuffers(Hold);

impl ClientBuffers {
    /// Sets how many bytes are kept now, replacing the previous count.
    pub fn keep(&self, bytes: usize) {
        self.0.keep(bytes);
    }

    /// Notes that the client has read or sent something, which ends the current wait.
    pub fn note_progress(&self) {
        self.0.moved();
    }

    /// Begins or continues a wait for the client. Ready when the connection must be closed. Pass `is_clients_turn` when
    /// the client must read or send next: `server.stall_timeout` applies only then.
    pub fn poll_cut(&self, cx: &Context<'_>, is_clients_turn: bool) -> Poll<()> {
        let (kind, held) = if is_clients_turn {
            (Wait::Timed, Held::BOTH)
        } else {
            (Wait::Untimed, Held::default())
        };
        self.0.poll_wait(cx, kind, held).map(drop)
    }
}

opaque_debug!(Budget, ClientBuffers, Reservation);
