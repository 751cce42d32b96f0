//! A minimal SQL tokenizer. It finds a statement's first keyword, detects transaction control, and redacts literals.

#[derive(PartialEq)]
enum Token {
    Word,
    Literal,
    /// White space, or a comment.
    Space,
    Other,
}

/// The keyword that the statement begins with, as it is written.
pub(super) fn first_word(sql: &str) -> &str {
    tokens(sql).find(|(token, _)| *token == Token::Word).map_or("", |(_, word)| word)
}

/// Whether one of the statements in `sql` ends a transaction, or with `or_begins` begins one.
pub(super) fn controls_transaction(sql: &str, or_begins: bool) -> bool {
    let is = |word: &str, names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    let words: Vec<_> =
        tokens(sql).filter(|(token, _)| *token != Token::Space).map(|it| it.1).collect();
    // The body of a function may be `BEGIN ATOMIC …; END`.
    let has_body = words.iter().any(|word| is(word, &["atomic"]));
    words.split(|word| *word == ";").any(|statement| match statement {
        [first, rest @ ..] if is(first, &["rollback"]) => {
            !rest.iter().any(|word| is(word, &["to"]))
        }
        [first, second, ..] if is(first, &["prepare"]) => is(second, &["transaction"]),
        [first, ..] => {
            is(first, &["abort", "commit"])
                || is(first, &["end"]) && !has_body
                || is(first, &["begin", "start"]) && or_begins
        }
        [] => false,
    })
}

/// The statement with a `?` for each literal, and without comments, since either may hold someone's data.
pub(super) fn without_values(sql: &str) -> String {
    let safe = |(token, text)| match token {
        Token::Literal => "?",
        Token::Space => " ",
        Token::Word | Token::Other => text,
    };
    tokens(sql).map(safe).collect::<String>().trim().to_owned()
}

fn tokens(mut sql: &str) -> impl Iterator<Item = (Token, &str)> {
    std::iter::from_fn(move || {
        let (token, length) = next_token(sql)?;
        let text;
        (text, sql) = sql.split_at(length.unwrap_or(sql.len()));
        Some((token, text))
    })
}

/// The kind and length of the first token. A length of `None` means that the token runs to the end of `sql`.
fn next_token(sql: &str) -> Option<(Token, Option<usize>)> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_' || !c.is_ascii();
    let past = |from: usize, end: &str| Some(from + sql[from..].find(end)? + end.len());
    Some(match sql.as_bytes() {
        [] => return None,
        [b'-', b'-', ..] => (Token::Space, past(2, "\n")),
        [b'/', b'*', ..] => (Token::Space, comment_length(sql.as_bytes())),
        [b'"', ..] => (Token::Other, past(1, "\"")),
        [b'\'', ..] => (Token::Literal, past(1, "'")),
        [b'E' | b'e', b'\'', ..] => (Token::Literal, escaped_length(sql.as_bytes())),
        [b'0'..=b'9', ..] => (Token::Literal, sql.find(|c| !is_in_word(c) && c != '.')),
        [b'$', next, ..] => {
            let end = sql[1..].find(|c| !is_in_word(c)).map(|length| length + 1);
            match end {
                Some(end) if !next.is_ascii_digit() && sql[end..].starts_with('$') => {
                    (Token::Literal, past(end + 1, &sql[..=end]))
                }
                end => (Token::Other, end),
            }
        }
        [first, ..] if first.is_ascii_whitespace() => {
            (Token::Space, sql.find(|c: char| !c.is_ascii_whitespace()))
        }
        _ if sql.starts_with(is_in_word) => (Token::Word, sql.find(|c| !is_in_word(c) && c != '$')),
        _ => (Token::Other, Some(1)),
    })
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

/// The length of the `E'…'` literal that `sql` begins with. A quote in it is escaped by doubling or by a backslash.
fn escaped_length(sql: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match sql.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}
