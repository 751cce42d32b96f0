//! What Lily knows of the database drivers' errors.

use std::error::Error;

#[cfg(feature = "postgres")]
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};

/// The refusal for an error that only a client's text can cause.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(super) fn describe(error: &(dyn Error + 'static)) -> Option<super::Error> {
    #[cfg(feature = "postgres")]
    if error.downcast_ref().is_some_and(is_about_nul) {
        return Some(super::Error::bad_request(
            "Some text holds a NUL character, which cannot be stored.",
        ));
    }
    None
}

#[cfg(feature = "postgres")]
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

/// The text of each link of a chain, for the log. A database's error can quote the row at fault, which is left
/// out, also where a wrapper repeats it.
pub(super) fn without_data(chain: &[&(dyn Error + 'static)]) -> Vec<String> {
    let known: Vec<_> = chain.iter().map(|link| (link.to_string(), safe_text(*link))).collect();
    let clean = |(text, safe): &(String, Option<String>)| {
        safe.clone().unwrap_or_else(|| {
            let repeated = known.iter().filter_map(|(text, safe)| Some((text, safe.as_ref()?)));
            by_appearance(repeated.fold(text.clone(), |it, (text, safe)| it.replace(text, safe)))
        })
    };
    known.iter().map(clean).collect()
}

/// `None` if it is no driver's error.
fn safe_text(error: &(dyn Error + 'static)) -> Option<String> {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.downcast_ref::<DbError>() {
        let (code, message) = (error.code().code(), error.message());
        // A name that the statement's text does not hold was a value, as in `$1::regclass`.
        let is_lookup = matches!(code, "0A000" | "3F000" | "42601" | "42703" | "42704" | "42883" | "42P01");
        let is_in_statement = matches!(error.position(), Some(ErrorPosition::Original(_))) && error.where_().is_none();
        if is_lookup && !is_in_statement {
            let start = before(message, &["\"", ": "]);
            let end = [" does not exist", " is not unique"].into_iter().find(|end| message.ends_with(&format!("\"{end}")));
            return Some(format!("{} {code}: {start}{}", error.severity(), end.map_or(String::new(), |end| format!("?{end}"))));
        }
        // These classes name only parts of the schema, and the last is the application's own `RAISE`.
        let message = match code.get(..2).unwrap_or_default() {
            "08" | "0A" | "21" | "23" | "25" | "26" | "28" | "2B" | "2D" | "3D" | "3F" | "40"
            | "42" | "53" | "54" | "55" | "57" | "58" | "P0" => before(message, &[": \""]),
            _ => leading_words(message),
        };
        return Some(format!("{} {code}: {message}", error.severity()));
    }
    #[cfg(feature = "mongodb")]
    if let Some(error) = error.downcast_ref::<mongodb::error::Error>() {
        use mongodb::error::{ErrorKind, WriteFailure};
        return Some(match &*error.kind {
            ErrorKind::Command(error) => {
                format!("MongoDB error {} {}", error.code, error.code_name)
            }
            ErrorKind::Write(WriteFailure::WriteError(error)) => {
                format!("MongoDB write error {}", error.code)
            }
            ErrorKind::InsertMany(_) | ErrorKind::BulkWrite(_) => {
                "some MongoDB writes failed".to_owned()
            }
            kind => before(&kind.to_string(), SERDE_VALUES).to_owned(),
        });
    }
    let _ = error;
    None
}

/// Where serde begins to quote the value that it could not read.
#[cfg(feature = "mongodb")]
const SERDE_VALUES: &[&str] = &[": string \"", ": integer `", ": floating point `", "variant `"];

/// Cuts a driver's text that came without its type, as it does from `#[error(transparent)]`.
fn by_appearance(text: String) -> String {
    let mut safe = text.as_str();
    if cfg!(feature = "postgres")
        && let Some(at) =
            ["ERROR: ", "FATAL: "].iter().find_map(|it| Some(safe.find(it)? + it.len()))
    {
        safe = &safe
            [..at + before(&safe[at..], &["\nDETAIL: ", "\nHINT: ", ": \"", "value \""]).len()];
    }
    if cfg!(feature = "mongodb")
        && let Some(at) = safe.find("Kind: ").filter(|at| safe[*at..].contains(", labels: {"))
        && !["I/O error", "Server selection"].iter().any(|kind| safe[at + 6..].starts_with(kind))
    {
        safe = &safe[..at + 6 + leading_words(&safe[at + 6..]).len()];
    }
    if cfg!(feature = "redis") {
        safe = before(safe, &[" (value was ", ", with args beginning with"]);
    }
    safe.to_owned()
}

fn before<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    &text[..marks.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len())]
}

/// The text up to its first quote, digit or other mark.
fn leading_words(text: &str) -> &str {
    let is_plain = |c: char| c.is_alphabetic() || matches!(c, ' ' | '/' | '-' | '_');
    text[..text.find(|c| !is_plain(c)).unwrap_or(text.len())].trim_end_matches([' ', '-'])
}
