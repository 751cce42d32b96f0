//! Runs Lily's hand-made concurrent types under loom, which tries every interleaving and every weak-memory outcome.
//!
//! The source files are compiled here a second time. The modules that they import are stand-ins built on loom.

// The models use only the concurrent parts of those files, and of the stand-ins only what they import.
#![allow(dead_code)]

#[path = "../../lily/src/runtime/supervision/gauge.rs"]
mod gauge;
#[path = "../../lily/src/runtime/cancellation/signal.rs"]
mod signal;
mod stand_ins;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use lily::CancelReason;
use loom::future::block_on;
use loom::thread::spawn;

use self::gauge::Gauge;
use self::signal::Signal;
use self::stand_ins::{AtomicBool, error, runtime, support};

#[test]
fn a_wait_for_an_empty_gauge_is_never_left_asleep() {
    loom::model(|| {
        let gauge = Arc::new(Gauge::default());
        for entry in [gauge.entry(), gauge.entry()] {
            spawn(|| drop(entry));
        }
        block_on(gauge.empty());
        assert_eq!(gauge.count(), 0);
    });
}

#[test]
fn work_that_races_with_shutdown_is_either_refused_or_waited_for() {
    loom::model(|| {
        let (gauge, is_closed) = (Arc::new(Gauge::default()), Arc::new(AtomicBool::new(false)));
        // loom fails the model if the work and the disposal are not ordered.
        let service = Rc::new(loom::cell::Cell::new("running"));
        let work = spawn({
            let (gauge, is_closed, service) = (gauge.clone(), is_closed.clone(), service.clone());
            move || {
                let _entry = gauge.entry();
                if !is_closed.load(SeqCst) {
                    assert_eq!(service.get(), "running");
                }
            }
        });
        is_closed.store(true, SeqCst);
        block_on(gauge.empty());
        service.set("disposed");
        work.join().unwrap();
    });
}

/// Starts a thread that raises the signal.
fn raise(signal: &Arc<Signal>, reason: CancelReason) -> loom::thread::JoinHandle<()> {
    let signal = Arc::clone(signal);
    spawn(move || signal.raise(reason))
}

#[test]
fn a_waiter_is_woken_and_the_first_reason_stays() {
    loom::model(|| {
        let signal = Arc::new(Signal::new(None, None));
        let raisers = [CancelReason::Shutdown, CancelReason::ClientDisconnected]
            .map(|reason| raise(&signal, reason));
        let seen = block_on(signal.wait());
        raisers.into_iter().for_each(|raiser| raiser.join().unwrap());
        assert_eq!(signal.raised(), Some(seen));
    });
}

#[test]
fn a_token_that_is_bridged_during_the_raise_is_cancelled() {
    loom::model(|| {
        let signal = Arc::new(Signal::new(None, None));
        let raiser = raise(&signal, CancelReason::Shutdown);
        let tokens = [signal.bridge(), signal.bridge()];
        raiser.join().unwrap();
        assert!(tokens.iter().all(|token| token.is_cancelled()));
    });
}

#[test]
fn a_signal_never_changes_after_it_is_sealed() {
    loom::model(|| {
        let signal = Arc::new(Signal::new(None, None));
        let token = signal.bridge();
        let raiser = raise(&signal, CancelReason::Shutdown);
        signal.seal();
        let at_seal = signal.raised();
        raiser.join().unwrap();
        assert_eq!((signal.raised(), token.is_cancelled()), (at_seal, at_seal.is_some()));
    });
}
