use std::any::TypeId;
use std::error::Error as StdError;

use http::StatusCode;

use super::Error;
use crate::probe::Probe;

/// An application's error that knows its status. Implement it with `#[derive(Problem)]`.
pub trait Problem: StdError + 'static {
    /// The status, or `None` for a plain failure.
    fn status(&self) -> Option<StatusCode>;
}

impl<P: Problem> Probe<P> {
    /// The status of a `Problem` that another one wraps.
    pub fn problem_status(problem: &P) -> Option<StatusCode> {
        problem.status()
    }
}

/// The answer of a [`Probe`] for any other error.
pub trait NotAProblem<E> {
    /// It has none.
    fn problem_status(_: &E) -> Option<StatusCode> {
        None
    }
}

impl<E> NotAProblem<E> for Probe<E> {}

/// One type that derives [`Problem`], as linked into the program. `?` has lost the type by the time it
/// makes an [`Error`], so each is tried in turn.
pub struct ProblemType {
    recover: for<'a> fn(&'a (dyn StdError + 'static)) -> Option<&'a dyn Problem>,
    id: fn() -> TypeId,
    cases: fn() -> Vec<Statuses>,
}

/// Statuses, each with its description.
type Statuses = Vec<(u16, &'static str)>;

impl ProblemType {
    /// The entry for `P`.
    pub const fn of<P: Problem>(cases: fn() -> Vec<Statuses>) -> Self {
        Self { recover: |error| Some(error.downcast_ref::<P>()?), id: TypeId::of::<P>, cases }
    }

    /// The statuses that an `E` can have, which are none unless it is a `Problem`.
    pub fn statuses_of<E: 'static>() -> Statuses {
        let known = inventory::iter::<Self>().find(|known| (known.id)() == TypeId::of::<E>());
        known.map(|known| (known.cases)().concat()).unwrap_or_default()
    }
}

inventory::collect!(ProblemType);

/// The status and message of a `Problem` that has a status.
pub(super) fn describe(error: &(dyn StdError + 'static)) -> Option<Error> {
    let problem = inventory::iter::<ProblemType>().find_map(|known| (known.recover)(error))?;
    let status = problem.status()?;
    // What went wrong inside the server is for the log.
    Some(if status.is_client_error() {
        Error::new(status, problem.to_string())
    } else {
        Error::from_status(status)
    })
}
