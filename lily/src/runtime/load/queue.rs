//! The admission queue, where requests wait to begin while tokio's workers are overloaded.
//!
//! Otherwise they would wait in tokio's run queue, which hides the delay and puts health probes behind them. The pacer
//! times a trivial task on the workers, and closes the queue's gate (`is_closed`) when that is slow. Requests are then
//! parsed and parked, which is cheap, and released in rounds of some tens of milliseconds of work.
//!
//! `Queue::lanes` is the only lock. Parked requests are woken or refused after it is unlocked.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::runtime::supervision::{Gauge, Workers};
use crate::support::sync::lock;

/// How often the pacer measures the workers' scheduling delay while the gate is open.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A longer scheduling delay closes the gate. After a longer round the quota does not grow, except in a retry storm.
const SLOW_TURN: Duration = Duration::from_millis(25);
const SHORTEST_ROUND: Duration = Duration::from_millis(5);
/// A wait this long means sustained overload and not a burst, so the queue begins to refuse requests.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
/// The longest wait once the queue is overloaded, when waiting longer would not help.
const OVERLOADED_WAIT: Duration = Duration::from_millis(100);
/// Once a queue has been non-empty this long, its throughput is used to predict how long its last request would wait.
const PACE_KNOWN: Duration = Duration::from_millis(500);
/// The most immediate refusals for each worker. Further requests are parked, which slows clients that retry at once.
const QUICK_REFUSALS_A_SECOND: f32 = 12_000.0;
/// This many refusals for each worker mean a retry storm: the refusals slow the workers, not the admitted requests.
const STORM_REFUSALS_A_SECOND: f32 = 50_000.0;
/// In a retry storm, the quota keeps growing as long as a round is shorter than this.
const SLOW_STORM_ROUND: Duration = Duration::from_millis(300);
/// Overload has ended when nothing was refused for this long.
const CALM: Duration = Duration::from_secs(1);

/// Keeps one connection's many requests from crowding out other connections.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// The only request on its connection.
    Single,
    /// One of several concurrent requests on its connection. This lane has the lower priority.
    Parallel,
}

/// When a request may begin.
pub(crate) enum Turn {
    Now,
    /// When the channel receives. If the sender is dropped instead, the request is refused.
    Later(oneshot::Receiver<()>),
    Never,
}

#[derive(Default)]
pub(crate) struct Queue {
    is_closed: AtomicBool,
    is_overloaded: AtomicBool,
    /// One line for each `Lane`. `None` while no pacer runs, and then every request begins at once.
    lanes: Mutex<Option<[Line; 2]>>,
    closed: Notify,
}

#[derive(Default)]
struct Line {
    /// Sending lets a request begin, and dropping refuses it.
    parked: VecDeque<(Instant, oneshot::Sender<()>)>,
    /// Since when the line has been non-empty, and how many requests it has released since then.
    standing: Option<(Instant, usize)>,
    last_refusal: Option<Instant>,
    /// This many parked requests keep the workers busy. Under overload, further ones are refused at once, which is
    /// cheapest.
    enough: usize,
    refused_at_once: usize,
    most_at_once: usize,
}

impl Queue {
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) fn is_overloaded(&self) -> bool {
        self.is_overloaded.load(Relaxed)
    }

    /// Makes new requests queue for at least one round. Does nothing if no pacer runs.
    pub(super) fn close(&self) {
        if lock(&self.lanes).as_ref().is_some_and(|_| !self.is_closed.swap(true, Relaxed)) {
            self.closed.notify_one();
        }
    }

    pub(crate) fn join(&self, lane: Lane) -> Turn {
        let mut lanes = lock(&self.lanes);
        let Some(lanes) = lanes.as_mut().filter(|_| self.is_closed()) else { return Turn::Now };
        let line = &mut lanes[lane as usize];
        if line.parked.len() >= line.enough && line.refused_at_once < line.most_at_once {
            line.refused_at_once += 1;
            return Turn::Never;
        }
        let (begin, turn) = oneshot::channel();
        line.parked.push_back((Instant::now(), begin));
        Turn::Later(turn)
    }

    /// Measures the workers' scheduling delay, and releases parked requests while the gate is closed. Never returns.
    pub(super) async fn pace(&self, workers: &Workers, in_flight: &Gauge, refused: &[AtomicU64]) {
        *lock(&self.lanes) = Some(Default::default());
        let mut pacer = Pacer {
            queue: self,
            workers,
            in_flight,
            refused,
            rounds: 0,
            last_round: Instant::now(),
            overload: None,
        };
        loop {
            let _ = timeout(LOOK_INTERVAL, self.closed.notified()).await;
            let mut turn = std::pin::pin!(workers.turn());
            if timeout(SLOW_TURN, &mut turn).await.is_err() {
                self.is_closed.store(true, Relaxed);
                turn.await;
            }
            pacer.run_rounds().await;
        }
    }
}

struct Pacer<'a> {
    queue: &'a Queue,
    workers: &'a Workers,
    in_flight: &'a Gauge,
    /// The app's counts of 503s, one for each reason.
    refused: &'a [AtomicU64],
    rounds: usize,
    last_round: Instant,
    /// When the current overload began, and how many requests have been refused since.
    overload: Option<(Instant, usize)>,
}

impl Pacer<'_> {
    /// Releases requests in rounds, adapting the quota to how long each round takes. Returns once the gate is open and
    /// no request is parked.
    async fn run_rounds(&mut self) {
        let (mut quota, mut was_quick) = (self.workers.count(), !self.queue.is_closed());
        loop {
            let (began, running, refused) = (Instant::now(), self.running(), self.refused());
            let Some(released) = self.release(quota, was_quick) else { return };
            self.workers.turn().await;
            let took = began.elapsed();
            was_quick = took < SLOW_TURN;
            let storm = STORM_REFUSALS_A_SECOND * took.as_secs_f32() * self.workers.count() as f32;
            if !was_quick && took < SLOW_STORM_ROUND && (self.refused() - refused) as f32 > storm {
                quota += if released == quota { quota } else { 0 };
            } else if took > 2 * SLOW_TURN {
                let fitting = quota as f32 * (2 * SLOW_TURN).div_duration_f32(took);
                quota = (fitting as usize).max(quota / 2).max(self.workers.count());
            } else if was_quick && released == quota {
                // Double only if the released requests have mostly ended: the others may not have done their work yet.
                let have_ended = self.running() < running + quota / 2;
                quota += if have_ended && took < SHORTEST_ROUND { quota } else { 1 + quota / 16 };
                sleep_until(began + SHORTEST_ROUND).await;
            }
        }
    }

    fn refused(&self) -> u64 {
        self.refused.iter().map(|count| count.load(Relaxed)).sum()
    }

    fn running(&self) -> usize {
        let lanes = lock(&self.queue.lanes);
        let parked = lanes.iter().flatten().map(|line| line.parked.len()).sum();
        self.in_flight.count().saturating_sub(parked)
    }

    /// Releases up to `quota` requests, and refuses those that have waited too long. Returns how many it released, or
    /// `None` if it opened the gate.
    fn release(&mut self, quota: usize, may_open: bool) -> Option<usize> {
        let (mut guard, now) = (lock(&self.queue.lanes), Instant::now());
        let lanes = guard.as_mut()?;
        let opens = may_open && lanes.iter().all(|line| line.parked.is_empty());
        self.queue.is_closed.store(!opens, Relaxed);
        // Reserve a quarter of the quota for `Lane::Parallel`, so that it is never starved.
        let reserved = lanes[1].parked.len().min((quota + self.rounds % 4) / 4);
        self.rounds = self.rounds.wrapping_add(1);
        let mut released = lanes[0].take(quota - reserved);
        released.extend(lanes[1].take(quota - released.len()));
        let round = now - std::mem::replace(&mut self.last_round, now);
        let most_at_once =
            (QUICK_REFUSALS_A_SECOND * round.as_secs_f32()) as usize * self.workers.count();
        let refused_at_once: usize =
            lanes.iter_mut().map(|line| line.begin_round(now, quota, most_at_once)).sum();
        let refused: Vec<_> = lanes.iter_mut().flat_map(|line| line.shed(now)).collect();
        let is_overloaded = lanes.iter().any(|line| line.last_refusal.is_some());
        drop(guard);

        self.report(is_overloaded, refused.len() + refused_at_once);
        let count = released.len();
        drop(refused);
        released.into_iter().for_each(|begin| _ = begin.send(()));
        (!opens).then_some(count)
    }

    fn report(&mut self, is_overloaded: bool, refused: usize) {
        self.queue.is_overloaded.store(is_overloaded, Relaxed);
        if is_overloaded {
            let (_, total) = self.overload.get_or_insert_with(|| {
                tracing::warn!(
                    "overloaded: requests wait too long to begin, and the excess gets 503"
                );
                (Instant::now(), 0)
            });
            *total += refused;
        } else if let Some((began, refused)) = self.overload.take() {
            tracing::info!(refused, lasted = ?began.elapsed(), "no longer overloaded");
        }
    }
}

impl Drop for Pacer<'_> {
    fn drop(&mut self) {
        let lanes = lock(&self.queue.lanes).take();
        drop(lanes);
    }
}

impl Line {
    /// Sets the new round's limits, and returns how many requests were refused at once in the last round.
    fn begin_round(&mut self, now: Instant, quota: usize, most_at_once: usize) -> usize {
        if self.refused_at_once > 0 {
            self.last_refusal = Some(now);
        }
        let is_overloaded = self.last_refusal.is_some_and(|last| now - last < CALM);
        (self.enough, self.most_at_once) =
            (4 + 2 * quota, if is_overloaded { most_at_once } else { 0 });
        std::mem::take(&mut self.refused_at_once)
    }

    /// Removes up to `most` requests to release: oldest first, but under overload newest first, since their clients are
    /// the likeliest to be still waiting.
    fn take(&mut self, most: usize) -> Vec<oneshot::Sender<()>> {
        let next =
            if self.last_refusal.is_some() { VecDeque::pop_back } else { VecDeque::pop_front };
        let all = std::iter::from_fn(|| next(&mut self.parked)).map(|(_, begin)| begin);
        let taken: Vec<_> = all.filter(|begin| !begin.is_closed()).take(most).collect();
        if let Some((_, begun)) = &mut self.standing {
            *begun += taken.len();
        }
        taken
    }

    fn shed(&mut self, now: Instant) -> Vec<oneshot::Sender<()>> {
        self.last_refusal.take_if(|last| now - *last > CALM);
        let Some(&(oldest, _)) = self.parked.front() else {
            (self.standing, self.parked) = (None, VecDeque::new());
            return Vec::new();
        };
        let (since, begun) = *self.standing.get_or_insert((now, 0));
        let foreseen = (now - since).as_secs_f32() * self.parked.len() as f32 / (begun + 1) as f32;
        let is_hopeless = now - since > PACE_KNOWN && foreseen > 2.0 * LONGEST_WAIT.as_secs_f32();
        if self.last_refusal.is_none() && now - oldest < LONGEST_WAIT && !is_hopeless {
            return Vec::new();
        }
        let late = self.parked.partition_point(|(came, _)| now - *came > OVERLOADED_WAIT);
        if late > 0 {
            self.last_refusal = Some(now);
        }
        self.parked.drain(..late).map(|(_, begin)| begin).collect()
    }
}
