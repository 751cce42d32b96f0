//! Tracks waits on slow clients. A wait ends at `server.stall_timeout`, or by eviction when memory, file descriptors or
//! in-flight slots run short. The longest waits are evicted first.
//!
//! Lock order: `Holds::list`, then one hold's `State` at a time.
//!
//! Eviction only marks a wait and wakes its task, which then frees the resources. `Holds::promised` is the sum of
//! `frees` over the marked waits, so that one shortage does not evict twice.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Load;
use crate::support::sync::lock;

/// The grace period: a shorter wait does not count as a stall.
pub(super) const GRACE: Duration = Duration::from_millis(100);
/// A hold of at least this many bytes loses its grace period once memory is more than an eighth over its limit.
const LARGE: usize = 64 * 1024;
/// The grace period of a hold smaller than `LARGE` when memory is short. It falls to `GRACE` once memory is more than
/// an eighth over its limit.
const LONG_GRACE: Duration = Duration::from_secs(2);
/// With more holds than this, an eviction scan that freed too little is not repeated for `SEARCH_PAUSE`.
const MANY: usize = 256;
const SEARCH_PAUSE: Duration = Duration::from_millis(5);
const WARNING_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Resource {
    Memory,
    Descriptors,
    Requests,
}

/// What ending a wait would free.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    /// Bytes in addition to those counted with `Hold::keep`.
    pub(crate) memory: usize,
    pub(crate) descriptors: usize,
    pub(crate) requests: usize,
}

impl Held {
    pub(crate) const CONNECTION: Self = Self { memory: 0, descriptors: 1, requests: 0 };
    pub(crate) const REQUEST: Self = Self { memory: 0, descriptors: 0, requests: 1 };
    /// A request that has its connection to itself, so that ending it frees the descriptor too.
    pub(crate) const BOTH: Self = Self { memory: 0, descriptors: 1, requests: 1 };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The client must read or send next, so `server.stall_timeout` applies.
    Timed,
    /// Exempt from `server.stall_timeout`: another timeout covers the wait, or this client is not its cause.
    Untimed,
}

/// Why a wait is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Stalled,
    /// Other clients need the resources that the wait holds.
    Evicted,
}

struct Waiting {
    /// When the wait began, which ranks it for eviction.
    since: Instant,
    /// When the stall timeout last started.
    timed_from: Instant,
    kind: Wait,
    /// By [`Resource`].
    frees: [usize; 3],
    waker: Waker,
    cut: Option<Cut>,
}

/// Eviction priority, first evicted first. All but `Stalled` are evicted only when memory is urgently short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EvictionPriority {
    Stalled,
    /// Data that nothing has begun to use, so that dropping it wastes the least.
    Unread,
    Moving,
    /// Most likely an ordinary request.
    Small,
}

impl Waiting {
    /// The wait's eviction priority, or `None` if it must not be evicted for `resource`.
    fn standing(
        &self,
        resource: Resource,
        now: Instant,
        is_urgent: bool,
    ) -> Option<EvictionPriority> {
        let (frees, waited) = (self.frees[resource as usize], now - self.since);
        let is_small = resource == Resource::Memory && frees < LARGE;
        match self.kind {
            _ if frees == 0 || self.cut == Some(Cut::Evicted) => None,
            _ if waited >= if is_small { LONG_GRACE } else { GRACE } => {
                Some(EvictionPriority::Stalled)
            }
            _ if !is_urgent => None,
            _ if is_small => (waited >= GRACE).then_some(EvictionPriority::Small),
            Wait::Untimed => Some(EvictionPriority::Unread),
            Wait::Timed => Some(EvictionPriority::Moving),
        }
    }
}

#[derive(Default)]
struct State {
    kept: usize,
    waiting: Option<Waiting>,
}

/// All holds of an app. A request that never waits for its client has none, and takes none of these locks.
#[derive(Default)]
pub(super) struct Holds {
    list: Mutex<List>,
    /// The amounts that evicted holds have not released yet, indexed by [`Resource`].
    promised: [AtomicUsize; 3],
    /// Whether the stall timer is running. If not, a new `Wait::Timed` starts it through `first_timed`.
    is_timing: AtomicBool,
    first_timed: Notify,
}

#[derive(Default)]
struct List {
    /// Keyed by the address of each `State`.
    states: HashMap<usize, Arc<Mutex<State>>>,
    /// For each [`Resource`], after a scan that freed too little: the time of the next scan, and the usage that
    /// triggers it sooner.
    next_search: [Option<(Instant, usize)>; 3],
    next_warning: Option<Instant>,
}

/// The memory that is kept for one connection, body or response, and its wait for the client.
pub(crate) struct Hold {
    load: Arc<Load>,
    state: Arc<Mutex<State>>,
}

impl Hold {
    pub(crate) fn new(load: &Arc<Load>) -> Self {
        let state = Arc::<Mutex<State>>::default();
        lock(&load.holds.list).states.insert(Arc::as_ptr(&state).addr(), Arc::clone(&state));
        Self { load: Arc::clone(load), state }
    }

    pub(crate) fn load(&self) -> &Arc<Load> {
        &self.load
    }

    /// Sets how many bytes the hold keeps. Growth may evict waiting clients.
    pub(crate) fn keep(&self, bytes: usize) {
        let before = std::mem::replace(&mut lock(&self.state).kept, bytes);
        if bytes < before {
            self.load.memory.give_back(before - bytes);
        } else if bytes > before {
            self.load.spend_memory(bytes - before);
        }
    }

    /// Begins or continues a wait. Ready once the wait has timed out or been evicted.
    pub(crate) fn poll_wait(&self, cx: &Context<'_>, kind: Wait, held: Held) -> Poll<Cut> {
        let mut state = lock(&self.state);
        let frees = [state.kept + held.memory, held.descriptors, held.requests];
        let (since, timed_from) = match &mut state.waiting {
            Some(Waiting { cut: Some(Cut::Evicted), .. }) => return self.count(Cut::Evicted),
            Some(waiting) if waiting.kind == kind => match waiting.cut {
                Some(cut) => return self.count(cut),
                None => (waiting.since, waiting.timed_from),
            },
            _ => [Instant::now(); 2].into(),
        };
        state.waiting =
            Some(Waiting { since, timed_from, kind, frees, waker: cx.waker().clone(), cut: None });
        drop(state);
        let holds = &self.load.holds;
        if kind == Wait::Timed && !holds.is_timing.load(SeqCst) {
            holds.first_timed.notify_one();
        }
        Poll::Pending
    }

    fn count(&self, cut: Cut) -> Poll<Cut> {
        self.load.cut[cut as usize].fetch_add(1, Relaxed);
        Poll::Ready(cut)
    }

    /// Restarts the stall timeout, for a client that is blocked through no fault of its own. The wait keeps its rank
    /// for eviction.
    pub(crate) fn restart_timeout(&self) {
        if let Some(waiting) = &mut lock(&self.state).waiting {
            waiting.timed_from = Instant::now();
            waiting.cut.take_if(|cut| *cut == Cut::Stalled);
        }
    }

    /// Ends the wait, because the client has made progress. This also withdraws a pending timeout or eviction.
    pub(crate) fn moved(&self) {
        let waiting = lock(&self.state).waiting.take();
        if let Some(Waiting { cut: Some(Cut::Evicted), frees, .. }) = waiting {
            for (promised, amount) in self.load.holds.promised.iter().zip(frees) {
                promised.fetch_sub(amount, Relaxed);
            }
        }
    }

    /// Awaits `work` on a connection that has no request. Returns `None` if the connection is evicted first.
    pub(crate) async fn idle<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => output.inspect(|_| self.moved()),
            _ = poll_fn(|cx| self.poll_wait(cx, Wait::Untimed, Held::CONNECTION)) => None,
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.keep(0);
        self.moved();
        let states = &mut lock(&self.load.holds.list).states;
        states.remove(&Arc::as_ptr(&self.state).addr());
        if states.capacity() > MANY.max(8 * states.len()) {
            states.shrink_to_fit();
        }
    }
}

impl Load {
    /// Counts memory that is already in use, and evicts if that overdraws the budget.
    #[inline]
    pub(crate) fn spend_memory(&self, bytes: usize) {
        if !self.memory.take(bytes) {
            self.evict(Resource::Memory, true);
        }
    }

    /// How much of `resource` is in use, less what evicted holds are about to release.
    pub(super) fn staying(&self, resource: Resource) -> usize {
        let used = match resource {
            Resource::Memory => self.memory.used(),
            Resource::Descriptors => self.descriptors.used(),
            Resource::Requests => self.in_flight.count().saturating_sub(self.over_capacity.count()),
        };
        used.saturating_sub(self.holds.promised[resource as usize].load(Relaxed))
    }

    /// Evicts the clients that have stalled longest, and returns whether usage is then within the limit.
    pub(super) fn make_room(&self, resource: Resource) -> bool {
        self.evict(resource, false)
    }

    /// Retries a request that arrived over `server.max_in_flight`, and returns whether it now has a slot. It first
    /// waits out the grace period, since the requests in the slots may have only just begun to stall.
    #[cold]
    pub(crate) async fn finds_place(&self) -> bool {
        if !self.holds.is_timing.load(SeqCst) {
            return false;
        }
        self.sleep_past_grace().await;
        self.over_capacity.leave();
        self.take_place()
    }

    /// Like [`make_room`](Self::make_room). `is_spent` means that the memory is already allocated and cannot be
    /// refused. If usage is then more than an eighth over the limit, waits are evicted even within their grace period.
    #[cold]
    pub(super) fn evict(&self, resource: Resource, is_spent: bool) -> bool {
        let mut list = lock(&self.holds.list);
        let (limit, name) = match resource {
            Resource::Memory => (self.memory.limit, "server.buffered_bodies"),
            Resource::Descriptors => (self.descriptors.limit, "open files"),
            Resource::Requests => (self.max_in_flight, "server.max_in_flight"),
        };
        let (index, now, mut used) = (resource as usize, Instant::now(), self.staying(resource));
        if used <= limit
            || list.next_search[index].is_some_and(|(at, past)| now < at && used < past)
        {
            return used <= limit;
        }
        let is_urgent = is_spent && used > limit + limit / 8;
        let rank = |state: &State| {
            let waiting = state.waiting.as_ref()?;
            let standing = waiting.standing(resource, now, is_urgent)?;
            // Among clients that have not stalled, the largest go first, so that as few as possible are evicted.
            let size = if standing == EvictionPriority::Moving { waiting.frees[index] } else { 0 };
            Some((standing, Reverse(size), waiting.since))
        };
        let ranked = list.states.values().filter_map(|state| Some((rank(&lock(state))?, state)));
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_unstable_by_key(|(rank, _)| *rank);

        // Free a sixteenth more than is needed, so that the next request does not have to scan again.
        let (goal, mut wakers) = (limit - limit / 16, Vec::new());
        for (ranked_as @ (standing, ..), state) in ranked {
            let enough = match standing {
                EvictionPriority::Stalled => goal,
                EvictionPriority::Unread => limit,
                EvictionPriority::Moving | EvictionPriority::Small => limit + limit / 8,
            };
            let mut state = lock(state);
            if used <= enough {
                break;
            } else if rank(&state) != Some(ranked_as) {
                continue;
            }
            let Some(waiting) = &mut state.waiting else { continue };
            for (promised, amount) in self.holds.promised.iter().zip(waiting.frees) {
                promised.fetch_add(amount, Relaxed);
            }
            (waiting.cut, used) = (Some(Cut::Evicted), used.saturating_sub(waiting.frees[index]));
            wakers.push(waiting.waker.clone());
        }
        list.next_search[index] = (used > goal && list.states.len() > MANY)
            .then(|| (now + SEARCH_PAUSE, used + limit / 32));
        let warns = !wakers.is_empty() && list.next_warning.is_none_or(|next| now >= next);
        if warns {
            list.next_warning = Some(now + WARNING_PAUSE);
        }
        drop(list);
        if warns {
            tracing::warn!(
                limit = name,
                "at a limit: cutting the clients that have stalled longest"
            );
        }
        if is_urgent && !wakers.is_empty() {
            // Pause admission, so that the evicted tasks release their memory before new requests take more.
            self.queue.close();
        }
        wakers.into_iter().for_each(Waker::wake);
        used <= limit
    }

    /// Ends each wait that passes `server.stall_timeout`, with one timer for all.
    pub(super) async fn time_stalls(&self) {
        let holds = &self.holds;
        loop {
            holds.first_timed.notified().await;
            loop {
                holds.is_timing.store(true, SeqCst);
                sleep(self.stall_timeout / 16).await;
                holds.is_timing.store(false, SeqCst);
                if !self.cut_stalled() {
                    break;
                }
            }
        }
    }

    /// Marks the waits that have passed the stall timeout, and returns whether any `Wait::Timed` was still being timed.
    fn cut_stalled(&self) -> bool {
        let (list, now, mut is_any_owed) = (lock(&self.holds.list), Instant::now(), false);
        for state in list.states.values() {
            let mut state = lock(state);
            let Some(waiting) =
                state.waiting.as_mut().filter(|it| it.kind == Wait::Timed && it.cut.is_none())
            else {
                continue;
            };
            is_any_owed = true;
            waiting.cut = (now - waiting.timed_from >= self.stall_timeout).then_some(Cut::Stalled);
            // Wake the task even before the timeout: only another write reveals that a slow reader has made progress.
            waiting.waker.wake_by_ref();
        }
        is_any_owed
    }
}
