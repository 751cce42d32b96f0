//! Writes the log to standard error through a buffer and a dedicated thread, so that a full pipe blocks nothing else.
//!
//! Lock order: the log thread takes the stderr lock, then `Writer::state`. It never holds `state` while it writes, so a
//! blocked pipe cannot keep other threads from appending.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use crate::support::sync::lock;

/// Lines that would take the buffer past this are dropped, and counted.
const MOST_BUFFERED: usize = 8 << 20;
/// The pause after each write, so that a busy app's lines are written in batches.
const GATHER: Duration = Duration::from_millis(2);
/// Standard error counts as blocked if it accepts no `PIECE` in this time.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

/// The bytes written at a time, so that a flush can tell a slow pipe from a blocked one.
const PIECE: usize = 16 << 10;

pub(super) const THREAD: &str = "lily-log";

pub(super) static WRITER: Writer = Writer {
    state: Mutex::new(State {
        buffer: Vec::new(),
        dropped: 0,
        is_busy: false,
        is_stalled: false,
        pieces_written: 0,
        is_running: false,
        apps_serving: 0,
    }),
    filled: Condvar::new(),
    emptied: Condvar::new(),
};

pub(super) struct Writer {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

struct State {
    buffer: Vec<u8>,
    dropped: u64,
    /// The thread is awake, and will look at the buffer again.
    is_busy: bool,
    /// A flush found standard error blocked, so other flushes return at once until a write succeeds.
    is_stalled: bool,
    pieces_written: u64,
    is_running: bool,
    /// While this is zero no shutdown will flush the log, so each log call waits for its line to be written.
    apps_serving: usize,
}

impl Writer {
    /// Writes for as long as the process lives.
    pub(super) fn run(&self) {
        let mut batch = Vec::new();
        lock(&self.state).is_running = true;
        loop {
            let mut state = lock(&self.state);
            while state.buffer.is_empty() && state.dropped == 0 {
                (state.is_busy, state.is_stalled) = (false, false);
                self.emptied.notify_all();
                state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
            mem::swap(&mut batch, &mut state.buffer);
            let (dropped, is_serving) = (mem::take(&mut state.dropped), state.apps_serving > 0);
            drop(state);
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
            if is_serving {
                thread::sleep(GATHER);
            }
        }
    }

    pub(super) fn app_began(&self) {
        lock(&self.state).apps_serving += 1;
    }

    pub(super) fn app_ended(&self) {
        lock(&self.state).apps_serving -= 1;
        self.flush(FLUSH_TIMEOUT / 5);
    }

    pub(super) fn is_buffering(&self) -> bool {
        let state = lock(&self.state);
        state.is_running && state.apps_serving > 0
    }

    pub(super) fn is_stalled(&self) -> bool {
        lock(&self.state).is_stalled
    }

    /// Waits until the buffer is written, standard error is found blocked, or `limit` has passed.
    pub(super) fn flush(&self, limit: Duration) {
        let (began, mut state) = (Instant::now(), lock(&self.state));
        while state.is_busy && !state.is_stalled && began.elapsed() < limit {
            let (before, time_limit) =
                (state.pieces_written, limit.saturating_sub(began.elapsed()));
            let waited =
                self.emptied.wait_timeout_while(state, time_limit.min(FLUSH_TIMEOUT), |state| {
                    state.is_busy
                });
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.is_stalled |=
                time_limit >= FLUSH_TIMEOUT && state.is_busy && state.pieces_written == before;
        }
    }
}

/// The formatter passes one whole line to each `write`, so lines are never split or interleaved.
impl Write for &Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = lock(&self.state);
        if state.buffer.len() + line.len() > MOST_BUFFERED {
            state.dropped += 1;
        } else {
            state.buffer.extend_from_slice(line);
        }
        if !mem::replace(&mut state.is_busy, true) {
            self.filled.notify_one();
        }
        if state.apps_serving == 0 && thread::current().name() != Some(THREAD) {
            drop(state);
            Writer::flush(self, FLUSH_TIMEOUT);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
