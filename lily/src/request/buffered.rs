use std::sync::Arc;

use super::body::check_length;
use super::{Endpoint, Request};
use crate::error::Result;

/// The pieces of a streamed body that are kept in memory after all. Until it is dropped they count against
/// the route's limit, and against the limit over all requests.
pub(crate) struct Buffered {
    endpoint: Arc<Endpoint>,
    bytes: usize,
}

impl Buffered {
    pub(crate) fn new(request: &Request) -> Self {
        Self { endpoint: Arc::clone(&request.admission.endpoint), bytes: 0 }
    }

    pub(crate) fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        self.endpoint.load.buffer(bytes)?;
        check_length(self.bytes as u64, self.endpoint.body_limit as u64)
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        self.endpoint.load.release(self.bytes);
    }
}
