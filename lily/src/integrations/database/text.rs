//! Cuts a server's message where it begins to quote data.

/// The text up to the first of these marks.
pub fn before<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    &text[..marks.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len())]
}

/// The text up to its first character that is not a letter, a space, `/`, `-` or `_`.
pub fn leading_words(text: &str) -> &str {
    let is_plain = |c: char| c.is_alphabetic() || matches!(c, ' ' | '/' | '-' | '_');
    text[..text.find(|c| !is_plain(c)).unwrap_or(text.len())].trim_end_matches([' ', '-'])
}
