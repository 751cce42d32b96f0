//! Writes the log to standard error through a queue and a dedicated thread, so that a full pipe blocks nothing else.
//!
//! A line joins the queue without a lock, unless it has to wake the thread. The line is counted before `is_busy` is
//! read, and the thread clears `is_busy` before it reads the counts, so it never sleeps on a line.
//!
//! Lock order: the log thread takes the stderr lock, then `Writer::state`. It never holds `state` while it writes.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::sync::lock;

/// Lines that would take the queue past this many bytes are dropped, and counted.
const MOST_QUEUED: usize = 8 << 20;
/// The pause after each write, so that a busy app's lines are written in batches.
const GATHER: Duration = Duration::from_millis(2);
/// Standard error counts as blocked if it accepts no `PIECE` in this time.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

/// The bytes written at a time, so that a flush can tell a slow pipe from a blocked one.
const PIECE: usize = 16 << 10;

const THREAD: &str = "lily-log";

pub(super) static WRITER: Writer = Writer {
    queue: OnceLock::new(),
    queued: AtomicUsize::new(0),
    dropped: AtomicU64::new(0),
    is_busy: AtomicBool::new(false),
    apps_serving: AtomicUsize::new(0),
    state: Mutex::new(State { is_stalled: false, pieces_written: 0 }),
    filled: Condvar::new(),
    emptied: Condvar::new(),
};

type Line = Box<[u8]>;

pub(super) struct Writer {
    /// Set when the thread starts.
    queue: OnceLock<mpsc::Sender<Line>>,
    /// The bytes of the lines that are in the queue, or about to be.
    queued: AtomicUsize,
    dropped: AtomicU64,
    /// The thread is awake, and will look at the queue again. It changes only under `state`.
    is_busy: AtomicBool,
    /// While this is zero no shutdown will flush the log, so each log call waits for its line to be written.
    apps_serving: AtomicUsize,
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

struct State {
    /// A flush found standard error blocked, so other flushes return at once until a write succeeds.
    is_stalled: bool,
    pieces_written: u64,
}

impl Writer {
    /// The first call starts the thread, which writes for as long as the process lives.
    pub(super) fn queue(&'static self) -> &'static mpsc::Sender<Line> {
        self.queue.get_or_init(|| {
            let (queue, lines) = mpsc::channel();
            let thread = thread::Builder::new().name(THREAD.to_owned());
            thread.spawn(move || self.run(&lines)).expect("the system refused Lily's log thread");
            queue
        })
    }

    fn run(&self, lines: &mpsc::Receiver<Line>) {
        let mut batch = Vec::new();
        loop {
            self.wait_for_lines();
            lines.try_iter().for_each(|line| batch.extend_from_slice(&line));
            self.queued.fetch_sub(batch.len(), SeqCst);
            let dropped = self.dropped.swap(0, SeqCst);
            // Locked throughout, so that no one else's text lands inside a line.
            let mut stderr = io::stderr().lock();
            for piece in batch.chunks(PIECE) {
                let _ = stderr.write_all(piece);
                let mut state = lock(&self.state);
                (state.pieces_written, state.is_stalled) = (state.pieces_written + 1, false);
            }
            drop(stderr);
            batch.clear();
            if dropped > 0 {
                tracing::warn!(
                    dropped,
                    "log lines were dropped, because standard error was blocked"
                );
            }
            if self.is_serving() {
                thread::sleep(GATHER);
            }
        }
    }

    fn wait_for_lines(&self) {
        let has_work = || self.queued.load(SeqCst) > 0 || self.dropped.load(SeqCst) > 0;
        while !has_work() {
            let mut state = lock(&self.state);
            self.is_busy.store(false, SeqCst);
            if has_work() {
                self.is_busy.store(true, SeqCst);
            } else {
                state.is_stalled = false;
                self.emptied.notify_all();
                drop(self.filled.wait_while(state, |_| !self.is_busy()));
            }
        }
    }

    fn is_busy(&self) -> bool {
        self.is_busy.load(SeqCst)
    }

    fn is_serving(&self) -> bool {
        self.apps_serving.load(SeqCst) > 0
    }

    pub(super) fn app_began(&self) {
        self.apps_serving.fetch_add(1, SeqCst);
    }

    pub(super) fn app_ended(&self) {
        self.apps_serving.fetch_sub(1, SeqCst);
        self.flush(FLUSH_TIMEOUT / 5);
    }

    pub(super) fn is_buffering(&self) -> bool {
        self.queue.get().is_some() && self.is_serving()
    }

    pub(super) fn is_stalled(&self) -> bool {
        lock(&self.state).is_stalled
    }

    /// Waits until the queue is written, standard error is found blocked, or `limit` has passed.
    pub(super) fn flush(&self, limit: Duration) {
        let (began, mut state) = (Instant::now(), lock(&self.state));
        while self.is_busy() && !state.is_stalled && began.elapsed() < limit {
            let (before, time_limit) =
                (state.pieces_written, limit.saturating_sub(began.elapsed()));
            let waited =
                self.emptied
                    .wait_timeout_while(state, time_limit.min(FLUSH_TIMEOUT), |_| self.is_busy());
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.is_stalled |=
                time_limit >= FLUSH_TIMEOUT && self.is_busy() && state.pieces_written == before;
        }
    }
}

/// The formatter passes one whole line to each `write`, so lines are never split or interleaved.
impl Write for &'static Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let with_line = |queued| Some(queued + line.len()).filter(|sum| *sum <= MOST_QUEUED);
        let queue = self.queue();
        match self.queued.try_update(SeqCst, SeqCst, with_line) {
            Ok(_) => _ = queue.send(line.into()),
            Err(_) => _ = self.dropped.fetch_add(1, SeqCst),
        }
        if !self.is_busy() {
            let state = lock(&self.state);
            self.is_busy.store(true, SeqCst);
            drop(state);
            self.filled.notify_one();
        }
        if !self.is_serving() && thread::current().name() != Some(THREAD) {
            Writer::flush(self, FLUSH_TIMEOUT);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
