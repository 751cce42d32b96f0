//! What all clients of an app use together, and who gives way when it runs short.

mod budget;
mod hold;
mod queue;
mod quota;
mod system;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use budget::{Budget, ClientBuffers};
pub(crate) use hold::{Cut, Hold, Stake, Wait};
pub(crate) use queue::{Lane, Turn};
pub use quota::Reservation;
pub(crate) use system::raise_descriptor_limit;

use self::hold::{Holds, Resource};
use self::queue::Queue;
use self::quota::Quota;
use crate::error::Error;
use crate::runtime::supervision::{Gauge, Workers};
use crate::settings::ServerSettings;

/// The requests, the memory and the descriptors of one app.
pub(crate) struct Load {
    pub(crate) in_flight: Gauge,
    /// Those of them that found no place. They wait for their refusal, and must not keep others from one.
    pub(crate) placeless: Gauge,
    max_in_flight: usize,
    pub(crate) memory: Quota,
    descriptors: Quota,
    pub(crate) queue: Queue,
    holds: Holds,
    stall_timeout: Duration,
    /// Bounds the threads that read files, and what they have read before it is counted.
    file_readers: tokio::sync::Semaphore,
    /// Apart, so that those who wait for a descriptor do not hold up the downloads that have one.
    file_openers: tokio::sync::Semaphore,
    /// By [`Shortage`].
    pub(crate) refused: [AtomicU64; 4],
    /// By [`Cut`].
    pub(crate) cut: [AtomicU64; 2],
}

/// What a request is refused for.
#[derive(Clone, Copy)]
pub(crate) enum Shortage {
    Processor,
    Requests,
    Memory,
    Descriptors,
}

impl Load {
    pub(crate) fn new(settings: &ServerSettings) -> Arc<Self> {
        Arc::new(Self {
            in_flight: Gauge::default(),
            placeless: Gauge::default(),
            max_in_flight: settings.max_in_flight,
            memory: Quota::new(settings.buffered_bodies),
            descriptors: Quota::new(system::descriptors_for_clients()),
            queue: Queue::default(),
            holds: Holds::default(),
            stall_timeout: settings.stall_timeout,
            file_readers: tokio::sync::Semaphore::new(32),
            file_openers: tokio::sync::Semaphore::new(32),
            refused: Default::default(),
            cut: Default::default(),
        })
    }

    /// Counts one more request, and tells whether there is a place for it.
    #[inline]
    pub(crate) fn enter(&self) -> bool {
        self.in_flight.enter() < self.max_in_flight || self.take_place()
    }

    #[cold]
    fn take_place(&self) -> bool {
        let has_place = self.make_room(Resource::Requests);
        if !has_place {
            self.placeless.enter();
        }
        has_place
    }

    /// Counts a refusal, and gives its answer.
    #[cold]
    pub(crate) fn refuse(&self, shortage: Shortage) -> Error {
        self.refused[shortage as usize].fetch_add(1, Ordering::Relaxed);
        Error::overloaded(match shortage {
            Shortage::Processor => "The server is overloaded. Try again shortly.",
            Shortage::Requests => "The server has too many requests in flight. Try again shortly.",
            Shortage::Memory => "The server has no room for the request's body. Try again shortly.",
            Shortage::Descriptors => "The server has too many connections. Try again shortly.",
        })
    }

    /// Times stalls and paces requests, clear of the workers, for as long as the app lives.
    pub(crate) async fn oversee(&self, workers: &Workers) {
        let with_a_thread = async {
            // A runtime's only thread cannot watch itself.
            if !workers.is_single_threaded() {
                let pace = self.queue.pace(workers, &self.in_flight, &self.refused);
                #[cfg(feature = "mimalloc")]
                let pace = async { tokio::join!(pace, system::return_memory(workers)) };
                pace.await;
            }
        };
        tokio::join!(self.time_stalls(), with_a_thread);
    }
}
