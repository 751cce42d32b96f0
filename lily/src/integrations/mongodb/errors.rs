//! Keeps the documents that MongoDB's errors quote out of the log.

use ::mongodb::error::{Error, ErrorKind, WriteFailure};
use lily::database::{before, leading_words};
use lily::integration::{ErrorAdapter, register};

/// Where serde begins to quote the value that it could not read.
const SERDE_VALUES: &[&str] = &[": string \"", ": integer `", ": floating point `", "variant `"];

register!(ErrorAdapter::new().log_text(without_data).trim_text(trim));

fn without_data(error: &Error) -> String {
    match &*error.kind {
        ErrorKind::Command(error) => format!("MongoDB error {} {}", error.code, error.code_name),
        ErrorKind::Write(WriteFailure::WriteError(error)) => {
            format!("MongoDB write error {}", error.code)
        }
        ErrorKind::InsertMany(_) | ErrorKind::BulkWrite(_) => {
            "some MongoDB writes failed".to_owned()
        }
        kind => before(&kind.to_string(), SERDE_VALUES).to_owned(),
    }
}

fn trim(text: &str) -> &str {
    let Some((_, kind)) =
        text.split_once("Kind: ").filter(|(_, kind)| kind.contains(", labels: {"))
    else {
        return text;
    };
    let is_harmless = ["I/O error", "Server selection"].iter().any(|it| kind.starts_with(it));
    if is_harmless { text } else { &text[..text.len() - kind.len() + leading_words(kind).len()] }
}
