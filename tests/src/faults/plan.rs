//! What one request and its client will do. Both sides draw it from the request's seed.

use std::time::Duration;

use fastrand::Rng;

use crate::ms;

pub(super) const LAYERS: usize = 4;
pub(super) const SHORT_TIMEOUT: Duration = ms(40);
pub(super) const COOPERATION: Duration = ms(10);

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) is_post: bool,
    /// With a long deadline, only shutdown or a disconnect ends what hangs.
    pub(super) is_long: bool,
    pub(super) layers: [Layer; LAYERS],
    pub(super) guard_refuses: bool,
    pub(super) uses_session: bool,
    pub(super) disposal: Cleanup,
    pub(super) helpers: Vec<Helper>,
    pub(super) action: Action,
    pub(super) client: ClientFault,
    /// How often each step yields before it acts.
    pub(super) yields: u8,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layer {
    pub(super) conduct: Conduct,
    pub(super) uses_connection: bool,
    pub(super) hook: Cleanup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conduct {
    Pass,
    Refuse,
    PanicBefore,
    PanicAfter,
    HangBefore,
    HangAfter,
    /// Drops `next` after a few polls, and answers itself.
    Abandon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cleanup {
    Succeed,
    Fail,
    Panic,
    Overrun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Helper {
    Brief,
    Blocking,
    Obedient,
    Deaf,
    Panicking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// With a body of this many bytes.
    Answer(usize),
    Fail,
    Panic,
    Hang,
    /// Returns `Cancelled` at the signal.
    Obey,
    /// Answers 206 at the signal.
    Cooperate,
    Stream {
        chunks: usize,
        size: usize,
        ending: Ending,
    },
    Events {
        count: usize,
        goes_quiet: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Complete,
    Fail,
    Panic,
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientFault {
    None,
    /// Stops reading once it has the head.
    Stall,
    Leave {
        way: Way,
        after: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Close,
    Reset,
    /// On HTTP/2 this resets the stream alone.
    DropRequest,
    /// On HTTP/1 the client reads on.
    HalfClose,
}

/// `usual`, but `percent` times in a hundred one of the `others`.
fn rarely<T: Copy>(rng: &mut Rng, percent: u8, usual: T, others: &[T]) -> T {
    if rng.u8(..100) < percent { others[rng.usize(..others.len())] } else { usual }
}

impl Plan {
    pub(super) fn draw(seed: u64, is_long: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let cleanup = |rng: &mut Rng| {
            rarely(rng, 15, Cleanup::Succeed, &[Cleanup::Fail, Cleanup::Panic, Cleanup::Overrun])
        };
        let layers = [(); LAYERS].map(|()| {
            use Conduct::*;
            let conduct = rarely(
                rng,
                9,
                Pass,
                &[Refuse, PanicBefore, PanicAfter, HangBefore, HangAfter, Abandon, Abandon],
            );
            Layer { conduct, uses_connection: rng.u8(..4) == 0, hook: cleanup(rng) }
        });
        let helpers = (0..rarely(rng, 25, 0, &[1, 2, 3])).map(|_| {
            rarely(
                rng,
                50,
                Helper::Brief,
                &[Helper::Blocking, Helper::Obedient, Helper::Deaf, Helper::Panicking],
            )
        });
        let helpers = helpers.collect();
        let size = rarely(rng, 12, 100, &[0, 20_000, 300_000]);
        let ending =
            rarely(rng, 50, Ending::Complete, &[Ending::Fail, Ending::Panic, Ending::Hang]);
        let stream = Action::Stream { chunks: rng.usize(..4), size, ending };
        let events = Action::Events { count: rng.usize(..3), goes_quiet: rng.bool() };
        let others = [
            Action::Fail,
            Action::Panic,
            Action::Hang,
            Action::Obey,
            Action::Cooperate,
            stream,
            stream,
            stream,
            events,
        ];
        let mut action = rarely(rng, 55, Action::Answer(size), &others);
        let way = rarely(rng, 75, Way::Close, &[Way::Reset, Way::DropRequest, Way::HalfClose]);
        let latest = rarely(rng, 30, 5_000, &[60_000]);
        let leave = ClientFault::Leave { way, after: Duration::from_micros(rng.u64(..latest)) };
        let client =
            rarely(rng, 20, ClientFault::None, &[leave, leave, leave, leave, ClientFault::Stall]);
        if client == ClientFault::Stall && rng.bool() {
            action = Action::Answer(super::app::LARGEST_BODY);
        }
        Self {
            seed,
            is_post: rng.bool(),
            is_long,
            layers,
            guard_refuses: rng.u8(..25) == 0,
            uses_session: rng.bool(),
            disposal: cleanup(rng),
            helpers,
            action,
            client,
            yields: rng.u8(..3),
        }
    }
}
