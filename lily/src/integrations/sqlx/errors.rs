//! Maps a database's errors to responses, and removes the data that they quote before they are logged.

use std::{error, fmt, io};

use lily::Error;
use lily::database::{before, leading_words};
use lily::integration::{ErrorAdapter, register};
use sqlx::error::DatabaseError;

use super::drivers;

register!(
    ErrorAdapter::<Box<dyn DatabaseError>>::new()
        .response(|error| drivers::explain(&**error)?.response)
        .log_text(|error| match drivers::explain(&**error) {
            Some(explanation) => explanation.text,
            None => leading_words(error.message()).to_owned(),
        })
        .trim_text(trim)
);

/// Carries one of Lily's errors through sqlx. `?` finds it again, with its status.
pub(super) fn carry(error: impl Into<Error>) -> sqlx::Error {
    sqlx::Error::Io(io::Error::other(Carried(error.into())))
}

#[derive(Debug)]
struct Carried(Error);

/// With its causes, for code that logs sqlx's error itself.
impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {}: {}", self.0.status().as_u16(), self.0)
    }
}

impl error::Error for Carried {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        let is_bare = self.0.status() == 500 && self.0.message().is_none();
        self.0.cause().filter(|_| is_bare).map_or(Some(&*self.0), |cause| Some(cause))
    }
}

// After `?`, the links below these two say it all.
register!(ErrorAdapter::<Carried>::new().log_text(|_| String::new()));
register!(
    ErrorAdapter::<sqlx::Error>::new()
        .log_text(|error| match error {
            sqlx::Error::Io(inner) if inner.get_ref().is_some_and(|it| it.is::<Carried>()) =>
                String::new(),
            sqlx::Error::Database(_) | sqlx::Error::Migrate(_) => String::new(),
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) =>
                trim(&error.to_string()).to_owned(),
            // The source is the log's next link.
            other => {
                let source = error::Error::source(other).map(|source| format!(": {source}"));
                other.to_string().trim_end_matches(&source.unwrap_or_default()).to_owned()
            }
        })
        .hide_sources(|error| matches!(
            error,
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_)
        ))
);

/// Whether `error` comes from a row that a unique index or a primary key refused. SeaORM hides sqlx's error, and has
/// `DbErr::sql_err` for this.
pub fn is_unique_violation(error: &Error) -> bool {
    error.downcast_ref::<Box<dyn DatabaseError>>().is_some_and(|error| error.is_unique_violation())
}

/// For where a wrapper has kept only the text.
fn trim(text: &str) -> &str {
    if let Some(at) = text
        .find("error occurred while decoding")
        .and_then(|at| Some(at + text[at..].find(": ")? + 2))
    {
        let names_only_types =
            ["mismatched types", "unexpected null"].iter().any(|it| text[at..].starts_with(it));
        return if names_only_types {
            text
        } else {
            &text[..at + leading_words(&text[at..]).len()]
        };
    }
    const MARK: &str = "error returned from database: ";
    let Some(at) = text.find(MARK).map(|at| at + MARK.len()) else { return text };
    let is_explained = drivers::PREFIXES.iter().any(|prefix| text[at..].starts_with(prefix));
    if is_explained {
        text
    } else {
        &text[..at + before(&text[at..], &[": \"", "value \"", " '"]).len()]
    }
}
