//! Accounts for the parts of a multipart body that are read into memory.

use std::task::{Context, Poll};

use super::Request;
use super::reader::check_length;
use crate::error::Result;
use crate::runtime::load::{Held, Hold, Shortage, Wait};

/// Counts the bytes of a streamed body that are collected in memory. Until this value is dropped, they count against
/// the route's body limit and the app's memory budget.
pub(crate) struct Buffered {
    hold: Hold,
    limit: usize,
    bytes: usize,
}

impl Buffered {
    pub(crate) fn new(request: &Request) -> Self {
        let endpoint = request.endpoint();
        Self { hold: Hold::new(&endpoint.load), limit: endpoint.body_limit, bytes: 0 }
    }

    pub(crate) async fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        check_length(self.bytes as u64, self.limit as u64)?;
        self.hold.keep(self.bytes);
        let load = self.hold.load();
        if !load.makes_room_for_body(self.bytes) {
            load.sleep_past_grace().await;
            if !load.makes_room_for_body(self.bytes) {
                return Err(load.refuse(Shortage::Memory));
            }
        }
        Ok(())
    }

    /// Passes on the result of a `read`. A pending read becomes a 503 if the request is evicted to free memory.
    pub(crate) fn watch<T>(&self, cx: &Context<'_>, read: Poll<Result<T>>) -> Poll<Result<T>> {
        if read.is_ready() {
            self.hold.moved();
            return read;
        }
        let evicted = self.hold.poll_wait(cx, Wait::Untimed, Held::default());
        evicted.map(|_| Err(self.hold.load().refuse(Shortage::Memory)))
    }
}
