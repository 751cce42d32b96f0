//! Wraps the byte stream under a WebSocket. tungstenite reports neither how much it has buffered nor whether it is in
//! the middle of a message, so this works both out from the frames' headers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use lily::integration::Upgraded;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Metered {
    io: Upgraded,
    /// The part of a frame's header that has come.
    header: SmallVec<[u8; 10]>,
    /// The bytes that the current frame still lacks.
    due: u64,
    /// The current frame is a control frame, such as a ping, whose bytes do not count as progress.
    is_control: bool,
    has_more_fragments: bool,
    /// The length of the current message, as far as its frames have announced it.
    announced: u64,
    /// The largest message read and the largest write, which estimate how far tungstenite's buffers have grown.
    largest_read: usize,
    largest_write: usize,
    /// The last read found no bytes, so tungstenite has consumed every whole frame.
    is_starved: bool,
    is_write_blocked: bool,
    has_read: bool,
    has_written: bool,
}

impl Metered {
    pub(super) fn new(io: Upgraded) -> Self {
        Self {
            io,
            header: SmallVec::new(),
            due: 0,
            is_control: false,
            has_more_fragments: false,
            announced: 0,
            largest_read: 0,
            largest_write: 0,
            is_starved: false,
            is_write_blocked: false,
            has_read: false,
            has_written: false,
        }
    }

    pub(super) fn buffered(&self) -> usize {
        self.largest_read.saturating_add(self.largest_write)
    }

    /// Whether tungstenite's buffers are empty, so that a new instance can take its place.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_starved && !self.is_waiting_for_client()
    }

    pub(super) fn forget_buffers(&mut self) {
        (self.largest_read, self.largest_write) = (0, 0);
    }

    /// Whether the socket is waiting for the client to read, or to send the rest of a message.
    pub(super) fn is_waiting_for_client(&self) -> bool {
        let is_inside = self.due > 0 || self.has_more_fragments || !self.header.is_empty();
        self.is_write_blocked || self.is_starved && is_inside
    }

    /// Whether the client has unblocked a write, or sent message bytes while no write is blocked, since the last call.
    pub(super) fn take_progress(&mut self) -> bool {
        let has_read = std::mem::take(&mut self.has_read);
        std::mem::take(&mut self.has_written) || has_read && !self.is_write_blocked
    }

    fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.due.min(bytes.len() as u64);
            self.due -= skipped;
            self.has_read |= skipped > 0 && !self.is_control;
            let Some((&byte, rest)) = bytes[skipped as usize..].split_first() else { break };
            bytes = rest;
            self.header.push(byte);
            let [first, second, ref longer @ ..] = self.header[..] else { continue };
            let length = match (second & 0x7f, longer.len()) {
                (126, 2) | (127, 8) => {
                    longer.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
                }
                (126 | 127, _) => continue,
                (length, _) => u64::from(length),
            };
            self.header.clear();
            // Add the 4 bytes of the masking key. tungstenite rejects a client's frame that has none.
            self.due = length.saturating_add(4);
            self.is_control = first & 0x08 != 0;
            if !self.is_control {
                let before = if self.has_more_fragments { self.announced } else { 0 };
                self.note_received(self.announced);
                (self.announced, self.has_more_fragments) =
                    (before.saturating_add(length), first & 0x80 == 0);
            }
        }
        self.note_received(self.announced.saturating_sub(self.due));
    }

    fn note_received(&mut self, length: u64) {
        self.largest_read = self.largest_read.max(length as usize);
        if self.due == 0 && !self.has_more_fragments {
            self.announced = 0;
        }
    }

    fn note_write<T>(&mut self, result: Poll<T>) -> Poll<T> {
        self.is_write_blocked = result.is_pending();
        result
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        self.is_starved = true;
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        self.is_starved = false;
        self.follow(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.largest_write = self.largest_write.max(bytes.len());
        let result = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.has_written |= self.is_write_blocked && result.is_ready();
        self.note_write(result)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.io).poll_flush(cx);
        self.note_write(result)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
