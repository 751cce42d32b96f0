//! Accepts `4.0` as an integer inside a flattened struct or a tagged enum. serde buffers those, so `Adapter` never
//! learns which of their numbers are integers. This module finds out by removing fractions and parsing again.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use serde::de::IgnoredAny;

/// The limit on trial parses. It is enough to find 20 integer fields, or one among a million other fields.
const MOST_PARSES: usize = 40;

/// Returns `json` with as few zero fractions replaced by spaces as `parses` needs to succeed, so that `1.0` in a
/// `Value` stays a float. `None` if no such text is found within `MOST_PARSES`.
pub(super) fn without_zero_fractions(json: &str, parses: impl Fn(&str) -> bool) -> Option<String> {
    // Check the syntax first, because removing fractions would also repair invalid JSON such as `4.`.
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let (hasher, mut fields, mut integers) = (RandomState::new(), Vec::new(), HashSet::new());
    zero_fractions(json, &hasher, |field, _| {
        fields.extend(integers.insert(field).then_some(field))
    });
    let blanked = |fields: &HashSet<u64>| {
        let mut text = json.as_bytes().to_vec();
        zero_fractions(json, &hasher, |field, fraction| {
            if fields.contains(&field) {
                text[fraction].fill(b' ');
            }
        });
        String::from_utf8(text).ok().filter(|text| parses(text))
    };
    let mut text = blanked(&integers)?;
    // Bisect: restore the fractions of a group of fields, and split the group if the text then fails to parse.
    let mut groups = vec![&fields[..]];
    for _ in 0..MOST_PARSES {
        let Some(group) = groups.pop() else { break };
        group.iter().for_each(|field| _ = integers.remove(field));
        if let Some(closer) = blanked(&integers) {
            text = closer;
            continue;
        }
        integers.extend(group);
        if group.len() > 1 {
            groups.extend(group.chunks(group.len().div_ceil(2)));
        }
    }
    groups.is_empty().then_some(text)
}

/// Finds each `.0` in valid JSON, with a hash of the keys that lead to it.
fn zero_fractions(json: &str, hasher: &RandomState, mut found: impl FnMut(u64, Range<usize>)) {
    let (bytes, mut at) = (json.as_bytes(), 0);
    let (mut outer, mut field, mut string) = (Vec::new(), 0, 0..0);
    while let Some(byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let start = at;
                while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'"') {
                    at += if *byte == b'\\' { 2 } else { 1 };
                }
                (string, at) = (start..at, at + 1);
            }
            b'{' => outer.push(field),
            b'}' => field = outer.pop().unwrap_or_default(),
            b':' => field = hasher.hash_one((outer.last(), bytes.get(string.clone()))),
            b'.' => {
                let end = at + bytes[at..].iter().take_while(|digit| **digit == b'0').count();
                if !matches!(bytes.get(end), Some(b'1'..=b'9' | b'e' | b'E')) {
                    found(field, at - 1..end);
                }
            }
            _ => {}
        }
    }
}
