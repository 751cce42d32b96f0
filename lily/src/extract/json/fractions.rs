//! Takes `4.0` for an integer inside a flattened struct or a tagged enum. serde buffers those, so the adapter
//! never learns which of their numbers are integers, and only trying tells.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

/// Each costs one more parse.
const MOST_FIELDS: usize = 16;

/// `json` with as few zero fractions blanked out as make it `parse`, so that `1.0` in a `Value` stays a float.
pub(super) fn without_zero_fractions(json: &str, parses: impl Fn(&str) -> bool) -> Option<String> {
    let mut fields = Vec::new();
    let hasher = RandomState::new();
    zero_fractions(json, &hasher, |field, _| {
        if fields.len() <= MOST_FIELDS && !fields.contains(&field) {
            fields.push(field);
        }
    });
    let blanked = |fields: &[u64]| {
        let mut text = json.as_bytes().to_vec();
        zero_fractions(json, &hasher, |field, fraction| {
            if fields.contains(&field) {
                text[fraction].fill(b' ');
            }
        });
        String::from_utf8(text).ok().filter(|text| parses(text))
    };
    let mut text = (fields.len() <= MOST_FIELDS).then(|| blanked(&fields))??;
    for field in fields.clone() {
        let others: Vec<_> = fields.iter().copied().filter(|other| *other != field).collect();
        if let Some(closer) = blanked(&others) {
            (fields, text) = (others, closer);
        }
    }
    Some(text)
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
