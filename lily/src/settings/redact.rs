//! Keeps configuration values, which may be secrets, out of error messages.

/// A word of a value that has at least this many bytes is matched anywhere in a message. A shorter one is matched only
/// as a whole word, and only in a message about that value.
const TELLING_LENGTH: usize = 4;

/// Cuts a parser's or validator's `message` before its first word that comes from the rejected `values`, or from the
/// `others` in the same table. Any value may be a secret, and parsers often quote their input.
pub(super) fn without_values(message: &str, values: &[&str], others: &[&str]) -> String {
    let is_separator = |c: char| !c.is_alphanumeric();
    let own = values.iter().flat_map(|value| value.split(is_separator));
    let all = own.clone().chain(others.iter().flat_map(|value| value.split(is_separator)));
    let is_quoted = |word: &&str| {
        own.clone().any(|piece| !piece.is_empty() && piece == *word)
            || all.clone().any(|piece| piece.len() >= TELLING_LENGTH && word.contains(piece))
    };
    let Some(word) = message.split(is_separator).find(is_quoted) else { return message.to_owned() };
    let before = &message[..word.as_ptr().addr() - message.as_ptr().addr()];
    match before.trim_end_matches(is_separator) {
        "" => "its type refuses it".to_owned(),
        before => before.to_owned(),
    }
}
