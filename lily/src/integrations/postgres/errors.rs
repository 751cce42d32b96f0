//! Maps PostgreSQL's errors to responses, and removes the data that they quote before they are logged.

use lily::database::before;
use lily::integration::{ErrorAdapter, register};
use tokio_postgres::error::{DbError, ErrorPosition};

use crate::integrations::sql::postgres::Refusal;

register!(
    ErrorAdapter::<DbError>::new()
        .response(|error| refusal(error).response())
        .log_text(|error| format!("{} {}", error.severity(), refusal(error).without_data()))
        .trim_text(trim)
);

fn refusal(error: &DbError) -> Refusal<'_> {
    Refusal {
        code: error.code().code(),
        message: error.message(),
        detail: error.detail(),
        context: error.where_(),
        has_position: matches!(error.position(), Some(ErrorPosition::Original(_))),
    }
}

fn trim(text: &str) -> &str {
    let Some(at) = ["ERROR: ", "FATAL: "].iter().find_map(|it| Some(text.find(it)? + it.len()))
    else {
        return text;
    };
    &text[..at + before(&text[at..], &["\nDETAIL: ", "\nHINT: ", ": \"", "value \""]).len()]
}
