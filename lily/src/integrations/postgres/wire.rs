//! The socket as the driver sees it, with each message passing through [`Protocol`].

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_util::io::poll_read_buf;

use super::endpoint::Socket;
use super::link::Link;
use super::messages::header;
use super::protocol::Protocol;
use crate::support::sync::lock;

const READ_SIZE: usize = 8 * 1024;
/// The outgoing buffer shrinks back to this capacity after a large message.
const KEPT_CAPACITY: usize = 64 * 1024;

pub(super) struct Wire {
    socket: Socket,
    binding: Mutex<Option<ChannelBinding>>,
    link: Arc<Link>,
    protocol: Protocol,
    outgoing: Vec<u8>,
    /// How much of `outgoing` was written.
    written: usize,
    /// The driver's messages that wait for a `BEGIN`, `COMMIT` or `ROLLBACK` to be answered, or a `CALL` to be checked.
    held: Vec<u8>,
    incoming: BytesMut,
    /// How many bytes, from the front of `incoming`, go to the driver. They may not all have arrived.
    passing: usize,
    is_drained: bool,
}

impl Wire {
    pub(super) fn new(socket: Socket, binding: ChannelBinding, link: Arc<Link>) -> Self {
        Self {
            socket,
            binding: Mutex::new(Some(binding)),
            protocol: Protocol::new(Arc::clone(&link)),
            link,
            outgoing: Vec::new(),
            written: 0,
            held: Vec::new(),
            incoming: BytesMut::new(),
            passing: 0,
            is_drained: false,
        }
    }

    /// Moves what has arrived to `buffer`, without the answers to Lily's own messages.
    fn deliver(&mut self, buffer: &mut ReadBuf<'_>) {
        let (incoming, mut read) = (&mut self.incoming[..], 0);
        loop {
            // The messages from `read` to `end` all pass, and are copied at once.
            let (mut end, mut hidden) = (read + self.passing, 0);
            while let Some((tag, length)) = incoming.get(end..).and_then(header) {
                // Rows can be of any size, and are passed on as they come.
                if !matches!(tag, b'D' | b'd') {
                    let Some([tag, _, _, _, _, body @ ..]) = incoming.get_mut(end..end + length)
                    else {
                        break;
                    };
                    // A hidden message can be skipped only once all before it is delivered.
                    if end - read > buffer.remaining() {
                        break;
                    }
                    if !self.protocol.receive(tag, body) {
                        hidden = length;
                        break;
                    }
                }
                end += length;
            }
            let length = (end.min(incoming.len()) - read).min(buffer.remaining());
            if length > 0 {
                buffer.put_slice(&incoming[read..read + length]);
            }
            (self.passing, read) = (end - read - length, read + length + hidden);
            if hidden == 0 {
                break;
            }
            if self.link.refusal.get().is_some() {
                // The rows that follow may not have the types that the driver expects.
                return self.incoming.clear();
            }
        }
        self.incoming.advance(read);
    }

    fn translate(&mut self, messages: &[u8]) {
        self.held.extend_from_slice(self.protocol.send(messages, &mut self.outgoing));
        self.report();
    }

    /// Writes the outgoing bytes, and releases held messages that may now go. The driver flushes after every read, so
    /// this runs as soon as the answer that they wait for has arrived.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.link.is_cut.load(SeqCst) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        if !self.held.is_empty() && !self.protocol.is_holding() {
            let held = std::mem::take(&mut self.held);
            self.translate(&held);
        }
        while self.written < self.outgoing.len() {
            let rest = &self.outgoing[self.written..];
            match ready!(Pin::new(&mut self.socket).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.written += length,
            }
            self.link.has_moved.store(true, Relaxed);
        }
        self.written = 0;
        self.outgoing.clear();
        self.outgoing.shrink_to(KEPT_CAPACITY);
        Poll::Ready(Ok(()))
    }

    fn report(&self) {
        self.link.is_waiting.store(self.is_drained && self.protocol.expects_answer(), Relaxed);
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, filled) = (&mut *self, buffer.filled().len());
        loop {
            if !this.incoming.is_empty() {
                this.deliver(buffer);
                if buffer.filled().len() > filled {
                    return Poll::Ready(Ok(()));
                }
            }
            if this.link.is_cut.load(Relaxed) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            this.incoming.reserve(READ_SIZE);
            let read = poll_read_buf(Pin::new(&mut this.socket), cx, &mut this.incoming);
            this.is_drained = read.is_pending();
            this.report();
            if ready!(read)? == 0 {
                return Poll::Ready(Ok(()));
            }
            this.link.has_moved.store(true, Relaxed);
        }
    }
}

impl AsyncWrite for Wire {
    /// The driver writes whole messages, and this takes all or nothing, so none is ever split.
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        messages: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = &mut *self;
        ready!(this.poll_send(cx))?;
        this.translate(messages);
        Poll::Ready(Ok(messages.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl TlsStream for Wire {
    /// The driver calls this only once, during authentication, so the value can be moved out.
    fn channel_binding(&self) -> ChannelBinding {
        lock(&self.binding).take().unwrap_or_else(ChannelBinding::none)
    }
}

/// A `TlsConnect` that does nothing. TLS has already been negotiated on the socket under the [`Wire`].
pub(super) struct Negotiated;

impl TlsConnect<Wire> for Negotiated {
    type Stream = Wire;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Wire>>;

    fn connect(self, wire: Wire) -> Self::Future {
        std::future::ready(Ok(wire))
    }
}
