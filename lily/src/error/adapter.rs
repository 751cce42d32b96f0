//! What integrations tell Lily about the errors of other crates.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;

use super::Error;

type Foreign<'a> = &'a (dyn StdError + 'static);

/// Gives another crate's error type `E` its statuses, and keeps its users' data out of the log.
///
/// A registered adapter applies wherever `?` turns an `E` into a [`lily::Error`](Error): at any depth among an error's
/// sources, and inside a `Box`, an `Arc`, an `io::Error` or an `anyhow::Error`. `#[error(transparent)]` hides the type
/// unless the wrapper derives `Problem`, and then only [`trim_text`](Self::trim_text) applies.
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
///     ErrorAdapter::<Taken>::new()
///         .response(|_| Some(Error::conflict("That exists already.")))
///         .log_text(|_| "a key is taken".to_owned())
/// );
///
/// # fn main() {
/// let error = Error::from(Taken("ada@example.com".to_owned()));
/// assert_eq!(error.status(), 409);
/// assert_eq!(error.to_string(), "That exists already.: a key is taken");
/// # }
/// ```
#[derive(Debug)]
#[must_use = "an adapter does nothing until it is registered"]
pub struct ErrorAdapter<E> {
    response: fn(&E) -> Option<Error>,
    log_text: Option<fn(&E) -> String>,
    hides_sources: fn(&E) -> bool,
    trim: fn(&str) -> &str,
}

impl<E> ErrorAdapter<E> {
    /// An adapter that changes nothing yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a constant")]
    pub const fn new() -> Self {
        Self { response: |_| None, log_text: None, hides_sources: |_| false, trim: |text| text }
    }

    /// Sets what the client gets in place of a 500, or `None` to keep the 500. The `E` becomes its private cause.
    pub const fn response(self, response: fn(&E) -> Option<Error>) -> Self {
        Self { response, ..self }
    }

    /// Sets the text that is logged in place of the error's own, also where a wrapping error quotes it. An empty one
    /// leaves the error out, and its sources in.
    pub const fn log_text(self, log_text: fn(&E) -> String) -> Self {
        Self { log_text: Some(log_text), ..self }
    }

    /// Sets for which errors the log leaves out the sources, whose types no adapter can know.
    pub const fn hide_sources(self, hides_sources: fn(&E) -> bool) -> Self {
        Self { hides_sources, ..self }
    }

    /// Sets a function that cuts the data off an `E`'s text, for where the type is hidden. It gets the text of every
    /// error for which no adapter has a `log_text`, and must leave those that it does not recognize whole.
    pub const fn trim_text(self, trim: fn(&str) -> &str) -> Self {
        Self { trim, ..self }
    }
}

/// What `register!` accepts. The methods are those of an adapter without its type, and do nothing for a plugin.
#[diagnostic::on_unimplemented(message = "`register!` takes an `ErrorAdapter` or a `Plugin`")]
pub trait Registered: Any + Sync {
    /// See [`ErrorAdapter::response`].
    fn response_to(&self, _: Foreign<'_>) -> Option<Error> {
        None
    }

    /// See [`ErrorAdapter::log_text`].
    fn log_text_of(&self, _: Foreign<'_>) -> Option<String> {
        None
    }

    /// See [`ErrorAdapter::hide_sources`].
    fn hides_sources_of(&self, _: Foreign<'_>) -> bool {
        false
    }

    /// See [`ErrorAdapter::trim_text`].
    fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        text
    }
}

impl<E: StdError + 'static> Registered for ErrorAdapter<E> {
    fn response_to(&self, error: Foreign<'_>) -> Option<Error> {
        (self.response)(downcast(error)?)
    }

    fn log_text_of(&self, error: Foreign<'_>) -> Option<String> {
        Some(self.log_text?(downcast(error)?))
    }

    fn hides_sources_of(&self, error: Foreign<'_>) -> bool {
        downcast(error).is_some_and(self.hides_sources)
    }

    fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        (self.trim)(text)
    }
}

/// One use of `register!`.
pub struct Extension {
    /// What was registered.
    pub item: &'static dyn Registered,
}

inventory::collect!(Extension);

pub(crate) fn extensions() -> impl Iterator<Item = &'static dyn Registered> {
    inventory::iter::<Extension>().map(|extension| extension.item)
}

/// A `Box` or an `Arc` forwards `source()`, so the `E` inside it is no link of the chain.
pub(super) fn downcast<E: StdError + 'static>(error: Foreign<'_>) -> Option<&E> {
    let boxed = || error.downcast_ref::<Box<E>>().map(Box::as_ref);
    let shared = || error.downcast_ref::<Arc<E>>().map(Arc::as_ref);
    error.downcast_ref::<E>().or_else(boxed).or_else(shared)
}

pub(super) fn response(error: Foreign<'_>) -> Option<Error> {
    extensions().find_map(|adapter| adapter.response_to(error))
}

/// The text of each link of a chain, for the log.
pub(super) fn log_texts(chain: &[Foreign<'_>]) -> Vec<String> {
    let last = chain.iter().position(|link| extensions().any(|it| it.hides_sources_of(*link)));
    let chain = last.map_or(chain, |last| &chain[..=last]);
    let safe_text = |link| extensions().find_map(|adapter| adapter.log_text_of(link));
    let known: Vec<_> = chain.iter().map(|link| (link, safe_text(*link))).collect();
    let clean = |(link, safe): &(&Foreign<'_>, Option<String>)| {
        safe.clone().unwrap_or_else(|| {
            let quoted = known.iter().filter_map(|(link, safe)| Some((link, safe.as_ref()?)));
            let text = quoted.fold(link.to_string(), |text, (link, safe)| {
                text.replace(&format!("{link:?}"), safe).replace(&link.to_string(), safe)
            });
            extensions()
                .fold(text.as_str(), |text, adapter| adapter.trimmed(text))
                .trim_end_matches(": ")
                .to_owned()
        })
    };
    known.iter().map(clean).collect()
}
