//! Runs application code with its panics caught, and drops a future whose time is up.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::{error, fmt};

/// A panic that was caught, with its message.
#[derive(Debug)]
pub(crate) struct Panic(String);

impl Panic {
    #[cold]
    fn new(payload: &(dyn Any + Send)) -> Self {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        Self(literal.or(formatted).unwrap_or("no message").to_owned())
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panicked: {}", self.0)
    }
}

impl error::Error for Panic {}

/// Runs application code, and catches its panic.
#[inline]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| Panic::new(&*payload))
}

/// How supervised work ended. In each case its future is gone, and its destructors have run.
pub(crate) enum Outcome<T> {
    Returned(T),
    Panicked(Panic),
    Dropped,
}

/// Runs `work` until it ends or `time_is_up`, which is polled only while the work is waiting.
pub(crate) async fn supervise<F: Future>(
    work: F,
    mut time_is_up: impl FnMut(&mut Context<'_>) -> Poll<()>,
) -> Outcome<F::Output> {
    let mut work = pin!(Some(work));
    poll_fn(|cx| poll_supervised(work.as_mut(), cx, &mut time_is_up)).await
}

/// One poll of [`supervise`]. The hot path calls this directly, because wrapping a future in another one copies it.
#[inline]
pub(crate) fn poll_supervised<F: Future>(
    mut work: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
    time_is_up: impl FnOnce(&mut Context<'_>) -> Poll<()>,
) -> Poll<Outcome<F::Output>> {
    let poll = || work.as_mut().as_pin_mut().map_or(Poll::Pending, |work| work.poll(cx));
    let outcome = match catch_panic(poll) {
        Ok(Poll::Ready(output)) => return Poll::Ready(Outcome::Returned(output)),
        Ok(Poll::Pending) if time_is_up(cx).is_pending() => return Poll::Pending,
        Ok(Poll::Pending) => Outcome::Dropped,
        Err(panic) => Outcome::Panicked(panic),
    };
    Poll::Ready(catch_panic(|| work.set(None)).map_or_else(Outcome::Panicked, |()| outcome))
}
