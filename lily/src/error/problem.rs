//! The `Problem` trait, and the registry that recovers a `Problem`'s status from a type-erased error.

use std::any::TypeId;
use std::error::Error as StdError;
use std::ops::Deref;

use http::StatusCode;

use super::Error;
use crate::support::probe::Probe;

/// An application's error that knows its status. Implement it with `#[derive(Problem)]`.
pub trait Problem: StdError + 'static {
    /// The status, or `None` for a plain failure.
    fn status(&self) -> Option<StatusCode>;

    /// The error that this one wraps transparently, and that `source` may therefore skip.
    #[doc(hidden)]
    fn inside(&self) -> Option<&(dyn StdError + 'static)> {
        None
    }
}

/// A field of a `Problem`, wrapped for autoref specialization. Method lookup tries [`AsError`] for an error, then for a
/// pointer to one such as `anyhow::Error`, and last [`NoError`], since each impl needs one reference fewer.
pub struct Inside<'a, T>(pub &'a T);

/// A field that is an error, or points to one.
pub trait AsError<'a> {
    /// The error that the field is or points to.
    fn as_error(&self) -> Option<&'a (dyn StdError + 'static)>;
}

impl<'a, T: StdError + 'static> AsError<'a> for &&Inside<'a, T> {
    fn as_error(&self) -> Option<&'a (dyn StdError + 'static)> {
        Some(self.0)
    }
}

impl<'a, T: Deref<Target = dyn StdError + Send + Sync>> AsError<'a> for &Inside<'a, T> {
    fn as_error(&self) -> Option<&'a (dyn StdError + 'static)> {
        Some(&**self.0)
    }
}

/// The fallback for a field that is not an error.
pub trait NoError {
    /// Always `None`.
    fn as_error(&self) -> Option<&'static (dyn StdError + 'static)> {
        None
    }
}

impl<T> NoError for Inside<'_, T> {}

impl<P: Problem> Probe<P> {
    /// The status of a `Problem` that another one wraps.
    pub fn problem_status(problem: &P) -> Option<StatusCode> {
        problem.status()
    }
}

/// The fallback of a [`Probe`] for an error that is not a `Problem`.
pub trait NotAProblem<E> {
    /// Always `None`: such an error has no status.
    fn problem_status(_: &E) -> Option<StatusCode> {
        None
    }
}

impl<E> NotAProblem<E> for Probe<E> {}

/// The registration of one type that derives [`Problem`]. `?` has erased the error's type by the time it makes an
/// [`Error`], so the conversion tries to downcast to each registered type in turn.
pub struct ProblemType {
    recover: for<'a> fn(&'a (dyn StdError + 'static)) -> Option<&'a dyn Problem>,
    recover_context: fn(&anyhow::Error) -> Option<&dyn Problem>,
    id: fn() -> TypeId,
    cases: fn() -> Vec<Statuses>,
}

/// Statuses, each with its description.
type Statuses = Vec<(u16, &'static str)>;

impl ProblemType {
    /// The entry for `P`.
    pub const fn of<P: Problem + Send + Sync>(cases: fn() -> Vec<Statuses>) -> Self {
        Self {
            recover: |error| Some(super::adapter::downcast::<P>(error)?),
            recover_context: |error| Some(error.downcast_ref::<P>()?),
            id: TypeId::of::<P>,
            cases,
        }
    }

    /// The statuses that an `E` can have, which are none unless it is a `Problem`.
    pub fn statuses_of<E: 'static>() -> Statuses {
        let known = inventory::iter::<Self>().find(|known| (known.id)() == TypeId::of::<E>());
        known.map(|known| (known.cases)().concat()).unwrap_or_default()
    }
}

inventory::collect!(ProblemType);

fn recover<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a dyn Problem> {
    inventory::iter::<ProblemType>().find_map(|known| (known.recover)(error))
}

pub(super) fn inside<'a>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a (dyn StdError + 'static)> {
    recover(error)?.inside()
}

/// The status and message of a `Problem` that has a status.
pub(super) fn describe(error: &(dyn StdError + 'static)) -> Option<Error> {
    as_error(recover(error)?)
}

/// Like `describe`, for a `Problem` given to anyhow's `context`, which cannot be downcast from the chain of sources.
pub(super) fn describe_context(error: &anyhow::Error) -> Option<Error> {
    let problems =
        inventory::iter::<ProblemType>().filter_map(|known| (known.recover_context)(error));
    // If several match, take the outermost: the one whose text comes first in the chain.
    let depth = |problem: &&dyn Problem| {
        error.chain().position(|link| link.to_string() == problem.to_string())
    };
    as_error(problems.min_by_key(depth)?)
}

fn as_error(problem: &dyn Problem) -> Option<Error> {
    let status = problem.status()?;
    // Only a 4xx sends the error's text to the client. Any other text may reveal internals, and is only logged.
    Some(if status.is_client_error() {
        Error::new(status, problem.to_string())
    } else {
        Error::from_status(status)
    })
}
