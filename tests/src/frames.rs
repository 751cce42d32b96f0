//! HTTP/2 frames, for what no client library would send.

/// The largest window that HTTP/2 allows.
pub const LARGEST_WINDOW: u32 = (1 << 31) - 1;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The preface of a client whose streams each start with this window.
pub fn preface(window: u32) -> Vec<u8> {
    let settings = frame(4, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
    let widening = frame(8, 0, 0, &(1u32 << 30).to_be_bytes());
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &widening].concat()
}

/// Acknowledges the server's settings.
pub fn acknowledgement() -> Vec<u8> {
    frame(4, 1, 0, &[])
}

/// A request such as `"GET /a"`. Any other method is left open for a body.
pub fn head(stream: u32, line: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let (method, path) = line.split_once(' ').unwrap();
    let pseudo = [(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path)];
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let literal = |(name, value): &(&str, &str)| [vec![0], text(name), text(value)].concat();
    let block: Vec<_> = pseudo.iter().chain(headers).flat_map(literal).collect();
    frame(1, 4 | u8::from(method == "GET"), stream, &block)
}

/// A part of a body.
pub fn data(stream: u32, bytes: &[u8], is_last: bool) -> Vec<u8> {
    frame(0, is_last.into(), stream, bytes)
}

/// Cancels a stream.
pub fn cancel(stream: u32) -> Vec<u8> {
    frame(3, 0, stream, &8u32.to_be_bytes())
}

/// A ping.
pub fn ping() -> Vec<u8> {
    frame(6, 0, 0, &[0; 8])
}

/// The ids of a client's first streams.
pub fn streams(count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(|index| 2 * index + 1)
}
