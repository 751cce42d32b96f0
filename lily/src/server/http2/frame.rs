use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, Bytes};
use tokio::sync::oneshot;

use super::stream::Streams;

/// Response bytes that `h2` has queued. They count against the budget until it lets go of them.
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
        // Behind a full socket `h2` does not wake the connection, which must learn what cutting it would free.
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
