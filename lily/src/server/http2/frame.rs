//! The buffer type for response data that is given to `h2`, which counts the data against the memory budget.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use tokio::sync::oneshot;

use super::stream::Streams;

/// Response bytes that `h2` has queued. They count against the memory budget until `h2` drops the frame.
pub(super) struct Frame {
    bytes: Bytes,
    length: usize,
    streams: Arc<Streams>,
    pub(super) released: Option<oneshot::Sender<()>>,
}

impl Frame {
    pub(super) fn new(bytes: Bytes, streams: &Arc<Streams>) -> Self {
        streams.queued.fetch_add(bytes.len(), Ordering::Relaxed);
        streams.load.spend_memory(bytes.len());
        // While the socket is full, `h2` does not wake the connection's task. Wake it here, so that it updates how much
        // memory evicting the connection would free.
        if streams.is_blocked.load(Ordering::Relaxed) {
            streams.connection.wake();
        }
        Self { length: bytes.len(), bytes, streams: Arc::clone(streams), released: None }
    }
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, length: usize) {
        self.bytes.advance(length);
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        self.streams.queued.fetch_sub(self.length, Ordering::Relaxed);
        self.streams.load.memory.give_back(self.length);
    }
}
