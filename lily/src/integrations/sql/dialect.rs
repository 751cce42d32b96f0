//! A minimal SQL tokenizer. It tells what kind of statement some SQL is, and redacts its literals.

use lily::database::{Description, Monitor};

/// The first words of the statements that only read or write rows.
const DATA: [&str; 9] =
    ["select", "insert", "update", "delete", "with", "values", "replace", "merge", "table"];

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(
    not(feature = "sqlx"),
    expect(unreachable_pub, reason = "a sealed trait of `sqlx` names it")
)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

#[derive(PartialEq)]
enum Token {
    Word,
    Literal,
    /// White space, or a comment.
    Space,
    Other,
}

pub(crate) fn is_any(word: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(word))
}

/// Whether `sql` is surely one statement on rows. This is the common case, and it is told without tokenizing.
fn is_one_on_rows(sql: &str) -> bool {
    let sql = sql.trim_ascii().trim_end_matches(';');
    let length = sql.bytes().position(|byte| !byte.is_ascii_alphabetic()).unwrap_or(sql.len());
    is_any(&sql[..length], &DATA) && !sql.contains(';')
}

impl Dialect {
    /// The keyword that the statement begins with, as it is written.
    pub(crate) fn first_word(self, sql: &str) -> &str {
        self.tokens(sql).find(|(token, _)| *token == Token::Word).map_or("", |(_, word)| word)
    }

    /// Whether one of the statements in `sql` ends a transaction, or with `or_begins` begins one.
    pub(crate) fn controls_transaction(self, sql: &str, or_begins: bool) -> bool {
        if is_one_on_rows(sql) {
            return false;
        }
        let words = self.words(sql);
        // The body of a function or a trigger has statements of its own, between `BEGIN` and `END`.
        let creates =
            self == Self::Postgres || words.iter().any(|word| is_any(word, &["alter", "create"]));
        let has_body = creates
            && words.iter().any(|word| match self {
                Self::Postgres => is_any(word, &["atomic"]),
                Self::MySql | Self::Sqlite => {
                    is_any(word, &["atomic", "event", "function", "procedure", "trigger"])
                }
            });
        words.split(|word| *word == ";").any(|statement| match statement {
            [first, rest @ ..] if is_any(first, &["rollback"]) => {
                !rest.iter().any(|word| is_any(word, &["to"]))
            }
            [first, second, ..] if is_any(first, &["prepare"]) => is_any(second, &["transaction"]),
            [first, ..] => {
                is_any(first, &["abort", "commit", "xa"])
                    || is_any(first, &["end"]) && !has_body
                    || is_any(first, &["begin", "start"]) && or_begins
            }
            [] => false,
        })
    }

    /// Whether each statement in `sql` reads or writes rows, or begins with one of `others`.
    pub(crate) fn is_on_rows_or(self, sql: &str, others: &[&str]) -> bool {
        is_one_on_rows(sql)
            || self.words(sql).split(|word| *word == ";").all(|statement| {
                let first = statement.iter().find(|word| **word != "(");
                first.is_none_or(|first| is_any(first, &DATA) || is_any(first, others))
            })
    }

    /// Whether `sql` leaves nothing behind in its session: it is on rows, and names no function or variable that sets
    /// something or takes a lock for the session.
    pub(crate) fn is_stateless(self, sql: &str) -> bool {
        const STATEFUL: [&str; 8] = [
            "set_config",
            "pg_advisory_lock",
            "pg_advisory_lock_shared",
            "pg_try_advisory_lock",
            "pg_try_advisory_lock_shared",
            "get_lock",
            "release_all_locks",
            "pg_temp",
        ];
        let may_name_one = memchr::memchr2_iter(b'_', b'@', sql.as_bytes()).any(|at| {
            let mark = sql.get(at..at + 5).unwrap_or_default();
            sql.as_bytes()[at] == b'@' || is_any(mark, &["_lock", "_conf", "_temp"])
        });
        let is_stateful =
            |word: &&str| is_any(word, &STATEFUL) || self == Self::MySql && *word == "@";
        self.is_on_rows_or(sql, &[])
            && !(may_name_one && self.words(sql).iter().any(is_stateful))
            && !self.selects_into_temporary(sql)
    }

    pub(crate) fn names_any(self, sql: &str, names: &[&str]) -> bool {
        self.tokens(sql).any(|(token, word)| token == Token::Word && is_any(word, names))
    }

    /// Whether `sql` is a `SELECT … INTO TEMP`, which makes a table for the session.
    fn selects_into_temporary(self, sql: &str) -> bool {
        let may = memchr::memchr2_iter(b'M', b'm', sql.as_bytes()).any(|at| {
            sql.get(at.saturating_sub(2)..at + 2).is_some_and(|it| it.eq_ignore_ascii_case("temp"))
        });
        let is_it = |pair: &[&str]| {
            is_any(pair[0], &["into", "local", "global"]) && is_any(pair[1], &["temp", "temporary"])
        };
        self == Self::Postgres && may && self.words(sql).windows(2).any(is_it)
    }

    /// Whether `sql` only reads, unless it calls a function that writes.
    pub(crate) fn only_reads(self, sql: &str) -> bool {
        if is_one_on_rows(sql) && is_any(self.first_word(sql), &["select"]) {
            return true;
        }
        let words = self.words(sql);
        // `replace` is also a function, and the statement is `REPLACE INTO`.
        self.is_on_rows_or(sql, &[])
            && !words.iter().any(|word| is_any(word, &["into", "update", "delete"]))
    }

    /// What a span says of `sql`. Each literal becomes `?` and comments are left out, since either may hold someone's
    /// data.
    pub(crate) fn describe(self, sql: &str) -> Description {
        let safe = |(token, text)| match token {
            Token::Literal => "?",
            Token::Space => " ",
            Token::Word | Token::Other => text,
        };
        Description {
            text: Monitor::makes_spans()
                .then(|| self.tokens(sql).map(safe).collect::<String>().trim().to_owned()),
            ..Description::named(self.first_word(sql).to_ascii_uppercase())
        }
    }

    fn words(self, sql: &str) -> Vec<&str> {
        self.tokens(sql).filter(|(token, _)| *token != Token::Space).map(|it| it.1).collect()
    }

    fn tokens(self, mut sql: &str) -> impl Iterator<Item = (Token, &str)> {
        std::iter::from_fn(move || {
            let (token, length) = self.next_token(sql)?;
            let text;
            (text, sql) = sql.split_at(length.unwrap_or(sql.len()));
            Some((token, text))
        })
    }

    /// The kind and length of the first token. A length of `None` means that the token runs to the end of `sql`.
    fn next_token(self, sql: &str) -> Option<(Token, Option<usize>)> {
        use Dialect::{MySql, Postgres, Sqlite};

        let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || !c.is_ascii();
        let past = |from: usize, end: &str| Some(from + sql[from..].find(end)? + end.len());
        Some(match (self, sql.as_bytes()) {
            (_, []) => return None,
            // MySQL needs a space to begin this comment, and it runs what stands in `/*! … */`.
            (MySql, [b'-', b'-', b'!'..=u8::MAX, ..]) => (Token::Other, Some(1)),
            (MySql, [b'/', b'*', b'!', ..]) => (Token::Other, Some(3)),
            (MySql, [b'/', b'*', b'M', b'!', ..]) => (Token::Other, Some(4)),
            (_, [b'-', b'-', ..]) | (MySql, [b'#', ..]) => (Token::Space, past(1, "\n")),
            (Postgres, [b'/', b'*', ..]) => (Token::Space, comment_length(sql.as_bytes())),
            (_, [b'/', b'*', ..]) => (Token::Space, past(2, "*/")),
            (MySql, [b'"' | b'\'', ..]) => (Token::Literal, escaped_length(sql.as_bytes(), 0)),
            (MySql | Sqlite, [b'`', ..]) => (Token::Other, past(1, "`")),
            (Sqlite, [b'[', ..]) => (Token::Other, past(1, "]")),
            (_, [b'"', ..]) => (Token::Other, past(1, "\"")),
            (_, [b'\'', ..]) => (Token::Literal, past(1, "'")),
            (Postgres, [b'E' | b'e', b'\'', ..]) => {
                (Token::Literal, escaped_length(sql.as_bytes(), 1))
            }
            (_, [b'0'..=b'9', ..]) => (Token::Literal, sql.find(|c| !is_in_word(c) && c != '.')),
            (_, [b'$', next, ..]) => {
                let end = sql[1..].find(|c| !is_in_word(c)).map(|length| length + 1);
                match end {
                    Some(end)
                        if self == Postgres
                            && !next.is_ascii_digit()
                            && sql[end..].starts_with('$') =>
                    {
                        (Token::Literal, past(end + 1, &sql[..=end]))
                    }
                    end => (Token::Other, end),
                }
            }
            // A byte-order mark, which SQLite skips.
            (_, [0xef, 0xbb, 0xbf, ..]) => (Token::Space, Some(3)),
            (_, [first, ..]) if first.is_ascii_whitespace() => {
                (Token::Space, sql.find(|c: char| !c.is_ascii_whitespace()))
            }
            _ if sql.starts_with(is_in_word) => {
                (Token::Word, sql.find(|c| !is_in_word(c) && c != '$'))
            }
            _ => (Token::Other, Some(1)),
        })
    }
}

/// The length of the block comment that `sql` begins with. PostgreSQL's block comments nest.
fn comment_length(sql: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match sql.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// The length of the literal that `sql` begins with, whose quote is at `opening`. That quote is escaped by doubling or
/// by a backslash.
fn escaped_length(sql: &[u8], opening: usize) -> Option<usize> {
    let (quote, mut at) = (sql[opening], opening + 1);
    loop {
        match *sql.get(at..)? {
            [b'\\', ..] => at += 2,
            [first, second, ..] if first == quote && second == quote => at += 2,
            [first, ..] if first == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}
