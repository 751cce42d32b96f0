//! Maps PostgreSQL's errors to responses, and removes the data that they quote before they are logged.

use lily::Error;
use lily::database::{before, leading_words};
use lily::integration::{ErrorAdapter, register};
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};

register!(ErrorAdapter::new().response(response).log_text(without_data).trim_text(trim));

/// 400 for a NUL character in text, an error that only a client's input can cause.
fn response(error: &DbError) -> Option<Error> {
    is_about_nul(error)
        .then(|| Error::bad_request("Some text holds a NUL character, which cannot be stored."))
}

fn is_about_nul(error: &DbError) -> bool {
    // The context's last line, in any language, names the `$1` or the `COPY` that was being read.
    let outermost = error.where_().and_then(|context| context.lines().last()).unwrap_or_default();
    let is_input = outermost.starts_with("COPY")
        || outermost
            .split('$')
            .skip(1)
            .any(|after| after.starts_with(|c: char| c.is_ascii_digit()));
    match *error.code() {
        SqlState::CHARACTER_NOT_IN_REPERTOIRE => is_input && error.message().ends_with("0x00"),
        SqlState::UNTRANSLATABLE_CHARACTER => {
            error.detail().is_some_and(|it| it.contains(r"\u0000"))
        }
        _ => false,
    }
}

/// The error's text for the log, without the row or value that the server's message can quote.
fn without_data(error: &DbError) -> String {
    let (code, message) = (error.code().code(), error.message());
    let is_in_statement =
        matches!(error.position(), Some(ErrorPosition::Original(_))) && error.where_().is_none();
    let (start, end) = match (code, code.get(..2).unwrap_or_default()) {
        // If the error has no position in the statement, the name that it quotes was a value, as in `$1::regclass`.
        ("0A000" | "3F000" | "42601" | "42703" | "42704" | "42883" | "42P01", _)
            if !is_in_statement =>
        {
            let is_missing = message.ends_with("\" does not exist");
            (before(message, &["\"", ": "]), if is_missing { "? does not exist" } else { "" })
        }
        // Messages of these classes name only parts of the schema. `P0` is the application's own `RAISE`.
        (
            _,
            "08" | "0A" | "21" | "23" | "25" | "26" | "28" | "2B" | "2D" | "3D" | "3F" | "40"
            | "42" | "53" | "54" | "55" | "57" | "58" | "P0",
        ) => (before(message, &[": \""]), ""),
        _ => (leading_words(message), ""),
    };
    format!("{} {code}: {start}{end}", error.severity())
}

fn trim(text: &str) -> &str {
    let Some(at) = ["ERROR: ", "FATAL: "].iter().find_map(|it| Some(text.find(it)? + it.len()))
    else {
        return text;
    };
    &text[..at + before(&text[at..], &["\nDETAIL: ", "\nHINT: ", ": \"", "value \""]).len()]
}
