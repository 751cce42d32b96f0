//! What integrations tell Lily about the errors of other crates.

use std::error::Error as StdError;

use super::Error;

type Foreign<'a> = &'a (dyn StdError + 'static);

/// Gives another crate's errors their statuses, and keeps their users' data out of the log.
///
/// A registered adapter applies wherever `?` turns such an error into a [`lily::Error`](Error), at any depth among its
/// sources. Each function gets every error of the chain, and gives `None` for those that it does not know.
///
/// ```
/// use lily::integration::{ErrorAdapter, register};
/// use lily::prelude::*;
///
/// #[derive(Debug, thiserror::Error)]
/// #[error("the key {0} is taken")]
/// struct Taken(String);
///
/// register!(
///     ErrorAdapter::new()
///         .response(|error| error.is::<Taken>().then(|| Error::conflict("That exists already.")))
///         .log_text(|error| error.is::<Taken>().then(|| "a key is taken".to_owned()))
/// );
///
/// # fn main() {
/// let error = Error::from(Taken("ada@example.com".to_owned()));
/// assert_eq!(error.status(), 409);
/// assert_eq!(error.to_string(), "That exists already.: a key is taken");
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "an adapter does nothing until it is registered"]
pub struct ErrorAdapter {
    response: fn(Foreign<'_>) -> Option<Error>,
    log_text: fn(Foreign<'_>) -> Option<String>,
    trim: fn(&str) -> &str,
}

inventory::collect!(ErrorAdapter);

impl ErrorAdapter {
    /// An adapter that changes nothing yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a constant")]
    pub const fn new() -> Self {
        Self { response: |_| None, log_text: |_| None, trim: |text| text }
    }

    /// Sets the function that picks the error which the client gets in place of a 500. The other crate's error becomes
    /// its private cause.
    pub const fn response(self, response: fn(&(dyn StdError + 'static)) -> Option<Error>) -> Self {
        Self { response, ..self }
    }

    /// Sets the function whose text replaces the error's own in the log, including where a wrapping error quotes it.
    pub const fn log_text(self, log_text: fn(&(dyn StdError + 'static)) -> Option<String>) -> Self {
        Self { log_text, ..self }
    }

    /// Sets a function that trims the log text of every error for which no adapter has a `log_text`.
    /// `#[error(transparent)]` hides an error's type but keeps its text, so sensitive data can then be found only by
    /// the text's pattern.
    pub const fn trim_text(self, trim: fn(&str) -> &str) -> Self {
        Self { trim, ..self }
    }
}

fn adapters() -> impl Iterator<Item = &'static ErrorAdapter> {
    inventory::iter::<ErrorAdapter>()
}

pub(super) fn response(error: Foreign<'_>) -> Option<Error> {
    adapters().find_map(|adapter| (adapter.response)(error))
}

/// The text to log for each error in a chain of sources, after the adapters have removed sensitive data.
pub(super) fn log_texts(chain: &[Foreign<'_>]) -> Vec<String> {
    let safe_text = |link| adapters().find_map(|adapter| (adapter.log_text)(link));
    let known: Vec<_> = chain.iter().map(|link| (link.to_string(), safe_text(*link))).collect();
    let clean = |(text, safe): &(String, Option<String>)| {
        safe.clone().unwrap_or_else(|| {
            let quoted = known.iter().filter_map(|(text, safe)| Some((text, safe.as_ref()?)));
            let text = quoted.fold(text.clone(), |it, (text, safe)| it.replace(text, safe));
            adapters().fold(text.as_str(), |text, adapter| (adapter.trim)(text)).to_owned()
        })
    };
    known.iter().map(clean).collect()
}
