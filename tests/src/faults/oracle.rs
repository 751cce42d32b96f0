//! Decides from the record alone whether Lily kept its word.

use std::collections::HashMap;

use lily::{CancelReason, ShutdownError, ShutdownReport};

use super::Tally;
use super::plan::{Action, COOPERATION, ClientFault, Ending, LAYERS, Way};
use super::record::{Event, Outcome, Work};

type Log = [(Option<u64>, Event)];
type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($violation:tt)*) => {
        if !$condition {
            return Err(format!($($violation)*));
        }
    };
}

/// One request: what its client got, and its events.
struct Case<'a> {
    outcome: &'a Outcome,
    events: &'a [Event],
    was_shut_down: bool,
}

pub(super) fn check_requests(outcomes: &[Outcome], log: &Log, tally: &mut Tally) -> Verdict {
    let mut by_request = HashMap::<_, Vec<_>>::new();
    for &(request, event) in log {
        by_request.entry(request).or_default().push(event);
    }
    let was_shut_down = log.contains(&(None, Event::ShutdownAsked));
    for outcome in outcomes {
        let events = by_request.get(&Some(outcome.plan.seed)).map_or(&[][..], Vec::as_slice);
        let case = Case { outcome, events, was_shut_down };
        [Case::work, Case::hooks, Case::services, Case::signals, Case::statuses, Case::body]
            .iter()
            .try_for_each(|check| check(&case))
            .map_err(|violation| format!("{violation}\n{outcome:?}\n{events:?}"))?;
        case.count(tally);
    }
    Ok(())
}

pub(super) fn check_shutdown(log: &Log, result: &Result<ShutdownReport, ShutdownError>) -> Verdict {
    let report = result.as_ref().unwrap_or_else(|unclean| unclean.report());
    require!(
        report.still_running.is_empty() && report.undisposed.is_empty(),
        "nothing was stuck, but {report}"
    );
    let ending = [
        Event::BackgroundSignalled,
        Event::SingletonDisposed("Worker"),
        Event::SingletonDisposed("Pool"),
    ];
    let (before, last) = log.split_at(log.len().saturating_sub(ending.len()));
    require!(last == ending.map(|event| (None, event)), "shutdown ended out of order: {last:?}");
    require!(
        !before.iter().any(|(_, event)| ending.contains(event)),
        "a step of shutdown ran twice"
    );
    Ok(())
}

impl Case<'_> {
    fn all<T>(&self, pick: impl Fn(Event) -> Option<T>) -> Vec<T> {
        self.events.iter().copied().filter_map(pick).collect()
    }

    fn returned(&self, wanted: Work) -> Option<u16> {
        self.events.iter().find_map(|event| match *event {
            Event::Returned(work, status) if work == wanted => Some(status),
            _ => None,
        })
    }

    fn has_panicked(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, Event::Panicked(Work::Layer(_) | Work::Action)))
    }

    fn saw(&self, reason: CancelReason) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, Event::Ended { signal, .. } if *signal == Some(reason)))
    }

    /// Everything that began has ended, and then come the hooks, and then the disposals.
    fn work(&self) -> Verdict {
        for work in self.all(|event| if let Event::Began(work) = event { Some(work) } else { None })
        {
            let ends = self.events.iter().filter(
                |event| matches!(event, Event::Ended { work: ended, .. } if *ended == work),
            );
            require!(ends.count() == 1, "{work:?} did not end once");
        }
        let phase = |event: &Event| match event {
            Event::Hook { .. } | Event::HookEnded(_) => 1,
            Event::Disposing(_) | Event::DisposeEnded(_) => 2,
            _ => 0,
        };
        require!(self.events.is_sorted_by_key(phase), "work, hooks and disposal overlap");
        Ok(())
    }

    fn hooks(&self) -> Verdict {
        let is_open = |&layer: &usize| {
            self.events.contains(&Event::Began(Work::Layer(layer)))
                && self.returned(Work::Layer(layer)).is_none()
        };
        let one_by_one =
            |layer| [Event::Hook { layer, found: Some(layer) }, Event::HookEnded(layer)];
        let expected: Vec<_> = (0..LAYERS).rev().filter(is_open).flat_map(one_by_one).collect();
        let actual = self.all(|event| {
            matches!(event, Event::Hook { .. } | Event::HookEnded(_)).then_some(event)
        });
        require!(actual == expected, "the hooks should have been {expected:?}");
        Ok(())
    }

    fn services(&self) -> Verdict {
        let created = self
            .all(|event| if let Event::Created(resource) = event { Some(resource) } else { None });
        let one_by_one = |&resource| [Event::Disposing(resource), Event::DisposeEnded(resource)];
        let expected: Vec<_> = created.iter().rev().flat_map(one_by_one).collect();
        let actual = self.all(|event| {
            matches!(event, Event::Disposing(_) | Event::DisposeEnded(_)).then_some(event)
        });
        require!(actual == expected, "the disposals should have been {expected:?}");
        require!(
            (1..created.len()).all(|index| !created[..index].contains(&created[index])),
            "a service was made twice"
        );
        Ok(())
    }

    /// Each signal has a cause, and work is dropped only after its window.
    fn signals(&self) -> Verdict {
        let plan = &self.outcome.plan;
        let stream_fails =
            matches!(plan.action, Action::Stream { ending: Ending::Fail | Ending::Panic, .. });
        let mut reasons =
            self.all(|event| if let Event::Ended { signal, .. } = event { signal } else { None });
        reasons.dedup();
        require!(reasons.len() <= 1, "the signal changed its reason");
        let has_cause = |reason: &CancelReason| match reason {
            CancelReason::DeadlineExceeded => !plan.is_long,
            CancelReason::Shutdown => self.was_shut_down,
            CancelReason::ClientDisconnected => self.outcome.has_left && !plan.is_post,
            _ => self.has_panicked() || stream_fails,
        };
        require!(reasons.iter().all(has_cause), "a signal had no cause");
        if let Some((signal, overdue)) = self.dropped() {
            require!(signal.is_some(), "the chain was dropped with no signal");
            require!(
                signal != Some(CancelReason::DeadlineExceeded) || overdue >= COOPERATION,
                "the chain got no window"
            );
        }
        Ok(())
    }

    /// The signal under which Lily dropped the whole chain, if it did.
    fn dropped(&self) -> Option<(Option<CancelReason>, std::time::Duration)> {
        let was_dropped = !self.has_panicked() && self.returned(Work::Layer(0)).is_none();
        self.events.iter().find_map(|event| match *event {
            Event::Ended { work: Work::Layer(0), signal, overdue } if was_dropped => {
                Some((signal, overdue))
            }
            _ => None,
        })
    }

    fn statuses(&self) -> Verdict {
        for (layer, status) in self.all(|event| {
            if let Event::Saw(layer, status) = event { Some((layer, status)) } else { None }
        }) {
            let inner = if layer + 1 < LAYERS { Work::Layer(layer + 1) } else { Work::Action };
            let expected = if layer == 0 && self.outcome.plan.guard_refuses {
                Some(401)
            } else {
                self.returned(inner)
            };
            require!(Some(status) == expected, "layer {layer} should have seen {expected:?}");
        }
        let expected = match (self.returned(Work::Layer(0)), self.dropped()) {
            (Some(status), _) => status,
            (None, Some((Some(CancelReason::DeadlineExceeded), _))) => 504,
            (None, None) if self.has_panicked() => 500,
            _ => 503,
        };
        let Outcome { status, has_left, plan, protocol, .. } = self.outcome;
        let reads_on = match plan.client {
            ClientFault::Leave { way, .. } => {
                !has_left || (way == Way::HalfClose && !protocol.is_http2())
            }
            _ => true,
        };
        let may_get_nothing = match self.events {
            [] => self.was_shut_down || *has_left,
            // On a busy machine the time can run out before even the head of a long response is written.
            _ => !reads_on || (expected == 200 && self.may_be_cut_by_time()),
        };
        require!(
            status.map_or(may_get_nothing, |status| status == expected),
            "the status should have been {expected}"
        );
        Ok(())
    }

    fn may_be_cut_by_time(&self) -> bool {
        match self.outcome.plan.action {
            Action::Answer(size) => size > 10_000,
            _ => [
                CancelReason::DeadlineExceeded,
                CancelReason::Shutdown,
                CancelReason::ClientDisconnected,
            ]
            .into_iter()
            .any(|reason| self.saw(reason)),
        }
    }

    /// A body that looks complete is complete, and one is cut only for a reason.
    fn body(&self) -> Verdict {
        let Outcome {
            status: Some(status), body: Some((length, is_complete)), has_left, plan, ..
        } = self.outcome
        else {
            return Ok(());
        };
        const EVENT: usize = "data: x\n\n".len();
        let is_whole = match plan.action {
            _ if *status != 200 => *is_complete,
            Action::Answer(size) => *length == size,
            Action::Stream { chunks, size, ending } => {
                ending == Ending::Complete && *length == chunks * size
            }
            Action::Events { count, .. } => {
                length.is_multiple_of(EVENT)
                    && (*length == count * EVENT || self.may_be_cut_by_time())
            }
            _ => false,
        };
        require!(is_whole || !is_complete, "an incomplete body looked complete");
        let is_doomed =
            matches!(plan.action, Action::Stream { ending: Ending::Fail | Ending::Panic, .. });
        let may_be_cut = *status == 200
            && !matches!(plan.action, Action::Events { .. })
            && (is_doomed || self.may_be_cut_by_time());
        require!(*is_complete || *has_left || may_be_cut, "the body was cut for no reason");
        Ok(())
    }

    fn count(&self, tally: &mut Tally) {
        tally.requests += usize::from(!self.events.is_empty());
        tally.hooks +=
            self.events.iter().filter(|event| matches!(event, Event::Hook { .. })).count();
        tally.disposals +=
            self.events.iter().filter(|event| matches!(event, Event::Disposing(_))).count();
        tally.deadlines += usize::from(self.saw(CancelReason::DeadlineExceeded));
        tally.disconnects += usize::from(self.saw(CancelReason::ClientDisconnected));
        tally.cancelled_by_shutdown += usize::from(self.saw(CancelReason::Shutdown));
        tally.panics += usize::from(self.has_panicked());
        tally.cut += usize::from(self.outcome.body.is_some_and(|(_, is_complete)| !is_complete));
    }
}
