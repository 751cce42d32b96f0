//! Renames the fields in violations to the keys that the client sent. garde's derive knows only their Rust names.

use std::collections::HashMap;

use super::Violation;

const SEPARATORS: [char; 3] = ['.', '[', ']'];

/// Replaces each name in the violations' paths with the client's key that differs from it only in case, `_` and `-`, as
/// `rename_all` would make it. `list_keys` calls its argument with every key of the input.
#[cold]
pub(crate) fn respell(violations: &mut [Violation], list_keys: impl FnOnce(&mut dyn FnMut(&str))) {
    let names = violations.iter().flat_map(|(field, _)| field.split(SEPARATORS));
    let in_snake_case = names.filter(|name| !name.contains(char::is_uppercase));
    let mut spellings: HashMap<_, _> = in_snake_case
        .map(|name| (letters(name).collect::<String>(), (name.to_owned(), None)))
        .collect();
    let mut plain = String::new();
    list_keys(&mut |key| {
        plain.clear();
        plain.extend(letters(key));
        if let Some((name, sent)) = spellings.get_mut(&plain)
            && (sent.is_none() || key == name)
        {
            *sent = Some(key.to_owned());
        }
    });
    let sent: HashMap<_, _> =
        spellings.into_values().filter_map(|(name, sent)| Some((name, sent?))).collect();
    for (field, _) in violations {
        let respelled = field.split_inclusive(SEPARATORS).flat_map(|part| {
            let (name, separator) = part.split_at(part.trim_end_matches(SEPARATORS).len());
            [sent.get(name).map_or(name, String::as_str), separator]
        });
        *field = respelled.collect();
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    let name = name.strip_prefix("r#").unwrap_or(name);
    name.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase())
}
