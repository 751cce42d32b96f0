//! Takes `4.0` for an integer inside a flattened struct or a tagged enum. serde buffers those, so the adapter
//! never learns which of their numbers are integers, and only trying tells.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use serde::de::IgnoredAny;

/// Enough for 20 integer fields, or for one among a million others.
const MOST_PARSES: usize = 40;

/// `json` with as few zero fractions blanked out as make it `parse`, so that `1.0` in a `Value` stays a float.
pub(super) fn without_zero_fractions(json: &str, parses: impl Fn(&str) -> bool) -> Option<String> {
    // Blanking would also mend broken syntax, such as `4.`.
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
    // Each group gets its fractions back if it can, and is halved if not.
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
