//! Parses query strings and forms into a `Tree`, including the nested keys that browsers, axios, qs and ASP.NET send.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::de::DeserializeOwned;

use super::tree::Origin;
use super::{Dialect, Id, Kinds, Mismatch, ROOT, Refusal, Tree};

/// The most parts in one key.
pub(crate) const DEEPEST: usize = 32;

/// Why a query string or a form is refused.
pub(crate) enum Rejection {
    NotUtf8,
    TooManyFields,
    TooDeep,
    Refused(Refusal),
}

/// How keys are read.
#[derive(Clone, Copy)]
enum Keys<'a> {
    /// As paths such as `a[b]` or `a.b`. The keys in `except` are taken literally.
    Paths { except: Option<&'a BTreeSet<String>> },
    /// As the first item of a key-value pair, because the target type is a list of pairs.
    Pairs,
}

/// Deserializes `text`, which may have at most `most` fields.
#[inline]
pub(crate) fn parse<T: DeserializeOwned>(text: &str, most: usize) -> Result<T, Rejection> {
    let mut tree = Tree::new(Dialect::Form { largest_index: most });
    let has_paths = fill(&mut tree, text, most, Keys::Paths { except: None })?;
    let read = super::read(&mut tree, ROOT);
    if has_paths || tree[ROOT].is(Kinds::LIST) {
        return reparse_with_literal_keys(text, most, &tree, read);
    }
    read.map_err(Rejection::Refused)
}

/// Parses again if the keys were misread. A key such as `hub.mode` or `page[size]` may be a field's literal name, and
/// is taken as such if the type does not read it as a path but does read it as a name. If the type is a list, the
/// fields are read as pairs.
#[inline(never)]
fn reparse_with_literal_keys<T: DeserializeOwned>(
    text: &str,
    most: usize,
    tree: &Tree<'_>,
    first: Result<T, Refusal>,
) -> Result<T, Rejection> {
    let read_with = |keys| {
        let mut tree = Tree::new(Dialect::Form { largest_index: most });
        fill(&mut tree, text, most, keys)?;
        Ok((super::read(&mut tree, ROOT), tree))
    };
    if tree[ROOT].is(Kinds::LIST) {
        return read_with(Keys::Pairs)?.0.map_err(Rejection::Refused);
    }
    let fault = match &first {
        Err(Refusal::Mismatch(Mismatch { at, .. })) => Some(*at),
        _ => None,
    };
    let mut rest = text;
    let keys = std::iter::from_fn(|| next_field(&mut rest)?.ok()).map(|field| field.key);
    let unused = keys.filter(|key| is_unused_path(tree, key, fault));
    let unused: BTreeSet<_> = unused.map(Cow::into_owned).collect();
    if unused.is_empty() {
        return first.map_err(Rejection::Refused);
    }
    let (second, literal) = read_with(Keys::Paths { except: Some(&unused) })?;
    let is_read = |key: &&String| {
        // A key that is no longer in the tree was renamed to match a field, so it was read.
        literal.child(ROOT, key).is_none_or(|id| literal[id].is(Kinds::VALUES | Kinds::OPTION))
    };
    let used: BTreeSet<_> = unused.iter().filter(is_read).cloned().collect();
    match used.len() {
        0 => first,
        count if count == unused.len() => second,
        _ => read_with(Keys::Paths { except: Some(&used) })?.0,
    }
    .map_err(Rejection::Refused)
}

/// Whether `key` is a path that the type did not read as a path. `fault` is the node at which reading failed.
fn is_unused_path(tree: &Tree<'_>, key: &str, fault: Option<Id>) -> bool {
    let Some((head, path)) = split_head(key) else { return false };
    let Some(head) = tree.child(ROOT, head) else { return false };
    let (node, is_map) = (&tree[head], tree[ROOT].is(Kinds::MAP));
    // All values of a map have the same type, so a failure at one entry applies to every entry.
    let is_at_fault = fault.is_some_and(|at| at == head || (is_map && tree[at].parent == ROOT));
    let nested =
        Kinds::LIST | Kinds::TUPLE | Kinds::MAP | Kinds::STRUCT | Kinds::DURATION | Kinds::ANY;
    // A single value can also be read from a list of one item, but a map's key would then lose its brackets.
    let may_be_entry = (is_map || node.is(Kinds::BUFFERED)) && !node.is(nested);
    let is_ignored = |id: Id| {
        tree[id].is(Kinds::IGNORED)
            || (tree.is_unclaimed(id) && tree[tree[id].parent].is(Kinds::BUFFERED))
    };
    let mut below = parts(path).scan(head, |id, key| tree.child(*id, key).inspect(|&to| *id = to));
    !node.is(Kinds::VALUES | Kinds::OPTION) || is_at_fault || may_be_entry || below.any(is_ignored)
}

/// Calls `each` with every part of every key.
pub(crate) fn keys(text: &str, each: &mut dyn FnMut(&str)) {
    let mut rest = text;
    while let Some(Ok(field)) = next_field(&mut rest) {
        field.key.split(['[', ']', '.']).for_each(&mut *each);
    }
}

/// Adds the fields to the tree. Returns whether any key is a path.
fn fill<'a>(
    tree: &mut Tree<'a>,
    text: &'a str,
    most: usize,
    keys: Keys<'_>,
) -> Result<bool, Rejection> {
    let (mut rest, mut count, mut has_paths) = (text, 0, false);
    while let Some(field) = next_field(&mut rest) {
        let Field { key, value, origin, may_be_path } = field?;
        count += 1;
        if count > most {
            return Err(Rejection::TooManyFields);
        }
        let id = match (keys, may_be_path.then(|| split_head(&key)).flatten()) {
            (Keys::Pairs, _) => {
                let pair = tree.append(ROOT, None);
                tree.add_value(pair, key, Origin::Sent);
                pair
            }
            (Keys::Paths { except }, Some((head, path)))
                if except.is_none_or(|names| !names.contains(&*key)) =>
            {
                has_paths = true;
                // qs writes an empty list as `a[]`, with no `=`.
                if let Some(path) = path.strip_suffix("[]").filter(|_| origin == Origin::Flag) {
                    let list = descend(tree, head, path)?;
                    tree.node_mut(list).written_as = Kinds::LIST;
                    continue;
                }
                descend(tree, head, path)?
            }
            (Keys::Paths { .. }, _) => match tree.child(ROOT, &key) {
                Some(id) => id,
                None => {
                    tree.append_node(ROOT, Some(key), Some(value), origin);
                    continue;
                }
            },
        };
        tree.add_value(id, value, origin);
    }
    Ok(has_paths)
}

/// Splits a path into its first name and the rest. `None` if the key is not a path.
fn split_head(key: &str) -> Option<(&str, &str)> {
    Some(key.split_at(key.find(['[', '.']).filter(|&at| at > 0)?))
}

/// The parts of a path after its first name: `[a]`, `.a`, or `[]` with no name. A malformed rest is one part.
fn parts(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let part;
        (part, path) = match path.split_at_checked(1) {
            _ if path.is_empty() => return None,
            Some(("[", inside)) => inside.split_once(']').unwrap_or((path, "")),
            Some((".", name)) => name.split_at(name.find(['[', '.']).unwrap_or(name.len())),
            _ => (path, ""),
        };
        Some(part)
    })
}

fn descend(tree: &mut Tree<'_>, head: &str, path: &str) -> Result<Id, Rejection> {
    let parts: smallvec::SmallVec<[_; 4]> = parts(path).take(DEEPEST).collect();
    if parts.len() == DEEPEST {
        return Err(Rejection::TooDeep);
    }
    tree.uses_dots |= path.starts_with('.') || path.contains("].");
    let entry = |tree: &mut Tree<'_>, id, key: &str| {
        tree.child(id, key).unwrap_or_else(|| tree.append(id, Some(key.to_owned().into())))
    };
    let mut id = entry(tree, ROOT, head);
    for (index, part) in parts.iter().enumerate() {
        id = match *part {
            "" => open_item(tree, id, &parts[index + 1..]).unwrap_or_else(|| tree.append(id, None)),
            // An unclosed bracket. With both an item and a key, the node is neither a list nor a table, so every field
            // rejects it.
            unclosed if unclosed.starts_with('[') => {
                tree.append(id, None);
                entry(tree, id, unclosed)
            }
            key => entry(tree, id, key),
        };
    }
    Ok(id)
}

/// The list's last item, if the path `rest` should be added to it. In `a[][b]=1&a[][c]=2&a[][b]=3`, a new item starts
/// when the last item already has the key.
fn open_item(tree: &Tree<'_>, list: Id, rest: &[&str]) -> Option<Id> {
    let last =
        tree.last_child(list).filter(|&id| tree[id].key.is_none() && tree[id].text.is_none())?;
    let is_taken =
        !rest.contains(&"") && rest.iter().try_fold(last, |id, key| tree.child(id, key)).is_some();
    (!is_taken).then_some(last)
}

struct Field<'a> {
    key: Cow<'a, str>,
    value: Cow<'a, str>,
    origin: Origin,
    may_be_path: bool,
}

#[inline(always)]
fn next_field<'a>(rest: &mut &'a str) -> Option<Result<Field<'a>, Rejection>> {
    while let Some(after) = rest.strip_prefix('&') {
        *rest = after;
    }
    if rest.is_empty() {
        return None;
    }
    let (key, seen) = take(rest, AMPERSAND | EQUALS);
    let origin = rest
        .strip_prefix('=')
        .inspect(|after| *rest = after)
        .map_or(Origin::Flag, |_| Origin::Sent);
    let field = key.zip(take(rest, AMPERSAND).0).ok_or(Rejection::NotUtf8);
    Some(field.map(|(key, value)| Field {
        key,
        value,
        origin,
        may_be_path: seen & (ESCAPE | NESTING) != 0,
    }))
}

const AMPERSAND: u8 = 1;
const EQUALS: u8 = 2;
const ESCAPE: u8 = 4;
const NESTING: u8 = 8;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    (classes[b'&' as usize], classes[b'=' as usize]) = (AMPERSAND, EQUALS);
    (classes[b'%' as usize], classes[b'+' as usize]) = (ESCAPE, ESCAPE);
    (classes[b'[' as usize], classes[b'.' as usize]) = (NESTING, NESTING);
    classes
};

/// Consumes `rest` up to the first byte in one of the classes `ends`. Returns the decoded text (`None` if it is not
/// UTF-8), and the classes of the bytes seen.
#[inline(always)]
fn take<'a>(rest: &mut &'a str, ends: u8) -> (Option<Cow<'a, str>>, u8) {
    let (mut seen, mut length) = (0, 0);
    // A manual loop, because `position` compiles to 50% more instructions.
    while let Some(byte) = rest.as_bytes().get(length) {
        seen |= CLASSES[usize::from(*byte)];
        if seen & ends != 0 {
            break;
        }
        length += 1;
    }
    let taken;
    (taken, *rest) = rest.split_at(length);
    (
        if seen & ESCAPE == 0 { Some(Cow::Borrowed(taken)) } else { decode(taken).map(Cow::Owned) },
        seen,
    )
}

/// Percent-decodes `text`, and turns `+` into a space. A `%` that starts no escape is kept. Only escapes can produce
/// invalid UTF-8, so only they are checked.
fn decode(mut text: &str) -> Option<String> {
    let mut decoded = String::with_capacity(text.len());
    while let Some(at) = text.bytes().position(|byte| CLASSES[usize::from(byte)] == ESCAPE) {
        decoded.push_str(&text[..at]);
        let rest = &text.as_bytes()[at..];
        let (character, length) = match escape(rest) {
            None if rest[0] == b'+' => (' ', 1),
            None => ('%', 1),
            Some(ascii @ ..0x80) => (ascii.into(), 3),
            Some(first) => escaped_character(rest, first.leading_ones() as usize)?,
        };
        decoded.push(character);
        text = &text[at + length..];
    }
    decoded.push_str(text);
    Some(decoded)
}

/// The byte of the escape that `text` begins with.
#[inline(always)]
fn escape(text: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *text else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

/// The character that `count` consecutive escapes encode in UTF-8, and the length of those escapes in bytes.
fn escaped_character(text: &[u8], count: usize) -> Option<(char, usize)> {
    let mut buffer = [0; 4];
    let bytes = buffer.get_mut(..count)?;
    for (index, byte) in bytes.iter_mut().enumerate() {
        *byte = escape(text.get(3 * index..)?)?;
    }
    Some((str::from_utf8(bytes).ok()?.chars().next()?, 3 * count))
}
