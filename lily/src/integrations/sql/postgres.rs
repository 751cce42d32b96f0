//! PostgreSQL's errors and sessions, for either driver.

use lily::Error;
use lily::database::{before, leading_words};

/// Acts like `DISCARD ALL`, but keeps the prepared statements and their plans. Cursors and advisory locks are left to
/// the caller.
pub(crate) const RESET: &str =
    "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;UNLISTEN *;DISCARD TEMP;DISCARD SEQUENCES";
pub(crate) const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all()";
/// The key of the advisory lock for migrations.
pub(crate) const MIGRATION_LOCK: &str = "hashtext('lily_migrations')";

/// An error that the server sent.
pub(crate) struct Refusal<'a> {
    pub(crate) code: &'a str,
    pub(crate) message: &'a str,
    pub(crate) detail: Option<&'a str>,
    pub(crate) context: Option<&'a str>,
    /// Whether it points into the client's own statement.
    pub(crate) has_position: bool,
}

impl Refusal<'_> {
    /// 400 for a NUL character in text, an error that only a client's input can cause.
    pub(crate) fn response(&self) -> Option<Error> {
        self.is_about_nul()
            .then(|| Error::bad_request("Some text holds a NUL character, which cannot be stored."))
    }

    fn is_about_nul(&self) -> bool {
        // The context's last line, in any language, names the `$1` or the `COPY` that was being read.
        let outermost = self.context.and_then(|context| context.lines().last()).unwrap_or_default();
        let is_input = outermost.starts_with("COPY")
            || outermost
                .split('$')
                .skip(1)
                .any(|after| after.starts_with(|c: char| c.is_ascii_digit()));
        match self.code {
            // `character_not_in_repertoire`, for text, and `untranslatable_character`, for JSON.
            "22021" => is_input && self.message.ends_with("0x00"),
            "22P05" => self.detail.is_some_and(|it| it.contains(r"\u0000")),
            _ => false,
        }
    }

    /// The code and the message for the log, without the row or value that the message can quote.
    pub(crate) fn without_data(&self) -> String {
        let Self { code, message, .. } = *self;
        let is_in_statement = self.has_position && self.context.is_none();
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
        format!("{code}: {start}{end}")
    }
}
