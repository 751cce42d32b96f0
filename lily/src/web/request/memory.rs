//! Counts a body that is read whole against `server.buffered_bodies`.

use super::Request;
use crate::error::Result;
use crate::runtime::load::{Load, Shortage};

/// How many bytes of one request's body are counted.
#[derive(Default)]
pub(super) struct BodyMemory(usize);

impl BodyMemory {
    /// Counts `bytes` more, and tells whether they fit.
    pub(super) fn take(&mut self, load: &Load, bytes: usize) -> bool {
        self.0 += bytes;
        load.memory.take(bytes)
    }

    /// Called when `take` found that `more` bytes, of a body of `length`, do not fit. Evicts stalled clients, and
    /// retries once after a short wait. Fails with 503 if there is still no room.
    pub(super) async fn find_room(
        &mut self,
        load: &Load,
        more: usize,
        length: usize,
    ) -> Result<()> {
        if load.makes_room_for_body(length) {
            return Ok(());
        }
        self.give_back(load, more);
        load.sleep_past_grace().await;
        if self.take(load, more) || load.makes_room_for_body(length) {
            Ok(())
        } else {
            Err(load.refuse(Shortage::Memory))
        }
    }

    pub(super) fn give_back(&mut self, load: &Load, bytes: usize) {
        self.0 -= bytes;
        load.memory.give_back(bytes);
    }
}

impl Request {
    #[inline]
    pub(super) fn release_memory(&mut self) {
        if self.memory.0 > 0 {
            self.memory.give_back(&self.endpoint.load, self.memory.0);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.release_memory();
    }
}
