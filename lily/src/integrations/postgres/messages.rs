//! Splits PostgreSQL's wire messages, and writes those that Lily inserts. The formats are those of
//! <https://www.postgresql.org/docs/current/protocol-message-formats.html>.

/// A message's tag and length.
pub(super) const HEADER: usize = 5;

/// Fails, by a cast that cannot succeed, unless the statement `lily_check` has these parameter types.
pub(super) const COMPARISON: &str = "SELECT FROM pg_catalog.pg_prepared_statements WHERE CASE \
    WHEN name <> 'lily_check' OR parameter_types::pg_catalog.oid[] = $1::pg_catalog.oid[] THEN false \
    ELSE ('a migration has changed the parameters of ' || name)::boolean END";

/// `Parse`, `Bind` and `Execute` of the unnamed statement.
pub(super) const BEGIN: &[u8] =
    b"P\0\0\0\x0d\0BEGIN\0\0\0B\0\0\0\x0c\0\0\0\0\0\0\0\0E\0\0\0\x09\0\0\0\0\0";
pub(super) const ANSWERS_TO_BEGIN: u8 = 3;

// Each function below writes messages of Lily's own, and returns the number of answers that they get.

pub(super) fn put_command(out: &mut Vec<u8>, sql: &str) -> u8 {
    put(out, b'P', &[b"\0", sql.as_bytes(), b"\0\0\0"]);
    1 + put_execution(out, &[b"lily\0\0\0\0\0\0\0\0"])
}

pub(super) fn put_comparison(out: &mut Vec<u8>, definition: &[u8], ids: &str) -> u8 {
    put(out, b'C', &[b"Slily_check\0"]);
    put(out, b'P', &[b"lily_check\0", definition]);
    let length = (ids.len() as u32).to_be_bytes();
    2 + put_execution(out, &[b"lily\0lily_compare\0\0\0\0\x01", &length, ids.as_bytes(), b"\0\0"])
}

/// Executes in the portal `lily`, since the driver's statement may be bound to the unnamed portal.
fn put_execution(out: &mut Vec<u8>, bind: &[&[u8]]) -> u8 {
    put(out, b'B', bind);
    put(out, b'E', &[b"lily\0\0\0\0\0"]);
    put(out, b'C', &[b"Plily\0"]);
    3
}

pub(super) fn put_description(out: &mut Vec<u8>, definition: &[u8]) -> u8 {
    put(out, b'P', &[b"\0", definition]);
    put(out, b'D', &[b"S\0"]);
    3
}

/// The tag of the message that `bytes` begin with, and its whole length.
pub(super) fn header(bytes: &[u8]) -> Option<(u8, usize)> {
    let [tag, length @ ..] = *bytes.first_chunk::<HEADER>()?;
    Some((tag, (u32::from_be_bytes(length) as usize + 1).max(HEADER)))
}

/// Splits at the zero that ends a string.
pub(super) fn text(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = bytes.iter().position(|byte| *byte == 0);
    end.map_or((bytes, &[]), |end| (&bytes[..end], &bytes[end + 1..]))
}

pub(super) fn put(out: &mut Vec<u8>, tag: u8, body: &[&[u8]]) {
    let length = 4 + body.iter().map(|part| part.len()).sum::<usize>();
    out.push(tag);
    out.extend_from_slice(&(length as u32).to_be_bytes());
    body.iter().for_each(|part| out.extend_from_slice(part));
}
