//! The limits that all clients of an app share (requests in flight, memory and file descriptors), and the queueing,
//! refusal and eviction that enforce them.

mod budget;
mod hold;
mod queue;
mod quota;
mod system;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use budget::{Budget, ClientBuffers};
pub(crate) use hold::{Cut, Held, Hold, Wait};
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
    /// The in-flight requests that are over `max_in_flight`. They await a retry or a refusal, and do not occupy a slot.
    pub(crate) over_capacity: Gauge,
    max_in_flight: usize,
    pub(crate) memory: Quota,
    descriptors: Quota,
    pub(crate) queue: Queue,
    holds: Holds,
    stall_timeout: Duration,
    /// Bounds the threads that read files, and what they have read before it is counted.
    file_readers: tokio::sync::Semaphore,
    /// Separate from `file_readers`, so that requests waiting for a descriptor do not delay downloads that have one.
    file_openers: tokio::sync::Semaphore,
    /// How many requests were refused, indexed by [`Shortage`].
    pub(crate) refused: [AtomicU64; 4],
    /// How many waits on clients were ended, indexed by [`Cut`].
    pub(crate) cut: [AtomicU64; 2],
}

/// The resource whose shortage caused a request to be refused.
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
            over_capacity: Gauge::default(),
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

    /// Counts one more request, and returns whether it fits within `max_in_flight`, if need be by evicting stalled
    /// clients.
    #[inline]
    pub(crate) fn enter(&self) -> bool {
        self.in_flight.enter() < self.max_in_flight || self.take_place()
    }

    #[cold]
    fn take_place(&self) -> bool {
        let has_place = self.make_room(Resource::Requests);
        if !has_place {
            self.over_capacity.enter();
        }
        has_place
    }

    /// Counts a refusal, and returns its 503.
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

    /// Runs the stall timer and the admission queue's pacer. The app's control task polls this, and it never returns.
    pub(crate) async fn run_timers(&self, workers: &Workers) {
        let with_a_thread = async {
            // On a current-thread runtime the pacer would share the thread whose delay it measures, so there is none.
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
