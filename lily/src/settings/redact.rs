/// A type's own message, up to its first word that comes from one of the `values`. Any value may be a secret,
/// and parsers like to quote what they refuse.
pub(super) fn without_values(message: &str, values: &[&str]) -> String {
    let is_separator = |c: char| !c.is_alphanumeric();
    let pieces = || {
        values.iter().flat_map(|value| value.split(is_separator)).filter(|piece| !piece.is_empty())
    };
    let is_quoted = |word: &&str| {
        pieces().any(|piece| piece == *word || (piece.len() >= 4 && word.contains(piece)))
    };
    let Some(word) = message.split(is_separator).find(is_quoted) else { return message.to_owned() };
    let before = &message[..word.as_ptr().addr() - message.as_ptr().addr()];
    match before.trim_end_matches(is_separator) {
        "" => "its type refuses it".to_owned(),
        before => before.to_owned(),
    }
}
