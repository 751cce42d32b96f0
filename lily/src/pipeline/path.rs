//! Normalizes a request's path before it is matched against the routes.

use std::borrow::Cow;

use percent_encoding::{CONTROLS, percent_decode_str, percent_encode_byte, utf8_percent_encode};

use crate::error::{Error, Result};
use crate::support::syntax::has_dot_segment;

/// Percent-encodes the non-ASCII and control characters of a route's template, as a client would send them.
pub(super) fn encode_template(template: &str) -> String {
    utf8_percent_encode(template, CONTROLS).to_string()
}

/// Decodes the escapes of the characters that a route can contain literally, and writes all other escapes in upper
/// case. Refuses with 400 a path that a file system or a proxy could interpret differently than Lily does.
#[inline]
pub(super) fn normalize(path: &str) -> Result<Cow<'_, str>> {
    // `fold` has no early exit, unlike `any`, so it compiles to vector instructions.
    let is_special = |byte| (byte == b'%') | (byte == b'.') | (byte >= 0x80);
    let is_plain = !path.bytes().fold(false, |seen, byte| seen | is_special(byte));
    if is_plain { Ok(Cow::Borrowed(path)) } else { rewrite(path) }
}

fn rewrite(path: &str) -> Result<Cow<'_, str>> {
    let Ok(decoded) = percent_decode_str(path).decode_utf8() else {
        return Err(Error::bad_request("The path is not UTF-8 once its escapes are undone."));
    };
    // Check after decoding, so that `..%2F` cannot put a dot segment into a parameter.
    if has_dot_segment(&decoded) {
        return Err(Error::bad_request("The path has a `.` or `..` segment."));
    }
    if path.is_ascii() && !path.contains('%') {
        return Ok(Cow::Borrowed(path));
    }
    let mut normal = String::with_capacity(path.len());
    let mut bytes = path.bytes();
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        let (byte, is_escaped) = match byte {
            b'%' => match digit().zip(digit()) {
                Some((high, low)) => ((high * 16 + low) as u8, true),
                None => {
                    return Err(Error::bad_request("The path has a `%` that starts no escape."));
                }
            },
            plain => (plain, false),
        };
        let is_in_routes = byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@".contains(&byte);
        if is_in_routes || (byte.is_ascii() && !is_escaped) {
            normal.push(char::from(byte));
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
    }
    Ok(Cow::Owned(normal))
}
