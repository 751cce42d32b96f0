//! The state of an open socket, shared behind one mutex by the user's handler and the request's owner (the future that
//! drives the request, here `Session::run`). The mutex is locked only within a poll, never across an `await`.
//!
//! The handler reads when it calls `recv`. The owner reads when the handler does not, so that pings are
//! answered and a client's leaving is seen whatever the handler waits for.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use lily::integration::{Budget, ClientBuffers, Disconnect};
use tokio::time::{Instant, Sleep};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_tungstenite::tungstenite::{Error as WireError, Message as Frame};

use super::Message;
use super::metered::Metered;

/// Reading stops while this many bytes of messages wait for the handler.
const MOST_READ_AHEAD: usize = 64 * 1024;
/// How long the owner pauses reading after a message. Nothing can be sent once a close frame has been read, so this
/// gives the handler time to answer first.
const ANSWER_TIME: Duration = Duration::from_millis(250);
/// Limits the owner's reads, so that a flood of control frames leaves the handler some of tokio's scheduling budget.
const FRAMES_PER_POLL: usize = 32;
/// Buffers up to this size count as a socket's fixed cost, and are not charged to the memory budget.
const SMALL_BUFFERS: usize = 16 * 1024;

type Stream = WebSocketStream<Metered>;

/// Wakes both the owner and the handler. The stream keeps only one waker for each direction, and the handler may have
/// moved its `WebSocket` to another task.
#[derive(Default)]
struct Wakers {
    owner: AtomicWaker,
    handler: AtomicWaker,
}

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.owner.wake();
        self.handler.wake();
    }
}

pub(super) struct Connection {
    /// `None` once `Session::close` has taken the stream, or `hold_buffers` has dropped it.
    pub(super) stream: Option<Stream>,
    pub(super) close: Option<CloseFrame>,
    disconnect: Disconnect,
    wakers: Arc<Wakers>,
    budget: Budget,
    buffers: ClientBuffers,
    /// `buffers` has bytes charged to the memory budget, or is timing a wait for the client.
    is_holding: bool,
    /// Messages that were read and not yet received, each with the bytes that it holds.
    inbox: VecDeque<(Message, usize)>,
    inbox_size: usize,
    /// Why nothing more will be read. The handler learns of it after the messages in the inbox.
    ended: Option<CloseCode>,
    has_received: bool,
    /// The owner reads nothing before this.
    resume_at: Instant,
    /// Half of the idle timeout.
    ping_after: Duration,
    /// When to ping, or to give up if a ping is unanswered or the reading has ended.
    next_check: Instant,
    is_pinged: bool,
    owes_ping: bool,
    owes_flush: bool,
}

impl Connection {
    pub(super) fn new(
        stream: Stream,
        budget: Budget,
        idle_timeout: Duration,
        disconnect: Disconnect,
    ) -> Self {
        let (now, ping_after) = (Instant::now(), idle_timeout / 2);
        Self {
            stream: Some(stream),
            close: None,
            disconnect,
            wakers: Arc::default(),
            buffers: budget.client_buffers(),
            budget,
            is_holding: false,
            inbox: VecDeque::new(),
            inbox_size: 0,
            ended: None,
            has_received: false,
            resume_at: now,
            ping_after,
            next_check: now + ping_after,
            is_pinged: false,
            owes_ping: false,
            owes_flush: false,
        }
    }

    pub(super) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        self.has_received = true;
        loop {
            if let Some((message, size)) = self.inbox.pop_front() {
                if self.is_full() {
                    self.wakers.owner.wake();
                }
                self.inbox_size -= size;
                self.leave_time_to_answer();
                self.reset_idle_timer();
                return Poll::Ready(Some(message));
            }
            if let Some(code) = self.ended {
                self.give_up(code);
                return Poll::Ready(None);
            }
            self.wakers.handler.register(cx.waker());
            ready!(self.poll_frame());
        }
    }

    /// Takes the frame out of `frame` once the stream has room, and returns whether the send counts as a success.
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        frame: &mut Option<Frame>,
    ) -> Poll<bool> {
        self.wakers.handler.register(cx.waker());
        let is_written = ready!(self.poll_write(frame)).is_ok();
        // Hide a failure while messages from before the close are queued, so that a handler which answers each one
        // still receives them all.
        Poll::Ready(
            is_written || self.has_received && self.ended.is_some() && !self.inbox.is_empty(),
        )
    }

    /// The owner's work at each poll: reads the frames that the handler does not, sends pings and runs the idle
    /// timeout.
    pub(super) fn poll_background(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) {
        self.wakers.owner.register(cx.waker());
        let now = Instant::now();
        if now >= self.next_check {
            self.check(now);
        }
        self.read_ahead(now, cx);
        let _ = self.poll_control_frames();
        if let Some(code) = self.ended.filter(|_| !self.has_received && self.inbox.is_empty()) {
            return self.give_up(code);
        }
        let due = if self.resume_at > now { self.resume_at } else { self.next_check };
        // A timer that is early only costs a poll, which is cheaper than a reset for each message.
        if due < timer.deadline() || timer.deadline() <= now {
            timer.as_mut().reset(due);
        }
        if timer.poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    /// Charges the buffers to the memory budget, frees large ones once they are empty, and closes a stalled socket.
    #[inline]
    pub(super) fn account_buffers(&mut self) {
        let Some(io) = self.stream.as_ref().map(Stream::get_ref) else { return };
        if self.is_holding
            || io.is_waiting_for_client()
            || io.buffered() + self.inbox_size > SMALL_BUFFERS
        {
            self.hold_buffers();
        }
    }

    fn hold_buffers(&mut self) {
        let is_spare = Instant::now() >= self.resume_at || self.budget.is_tight();
        let may_renew = is_spare && self.ended.is_none() && !self.owes_flush && !self.owes_ping;
        let is_due = |io: &Metered| may_renew && io.is_at_rest() && io.buffered() > SMALL_BUFFERS;
        if let Some(old) = self.stream.take_if(|stream| is_due(stream.get_ref())) {
            // tungstenite's buffers never shrink, so replace the stream with a new one on the same socket.
            let (config, mut io) = (*old.get_config(), old.into_inner());
            io.forget_buffers();
            self.stream = Stream::from_raw_socket(io, Role::Server, Some(config)).now_or_never();
            self.wakers.wake_by_ref();
        }
        let Some(io) = self.stream.as_mut().map(Stream::get_mut) else { return };
        let (kept, is_waiting_for_client) =
            (io.buffered() + self.inbox_size, io.is_waiting_for_client());
        self.is_holding = is_waiting_for_client || kept > SMALL_BUFFERS;
        if io.take_progress() || !self.is_holding {
            self.buffers.note_progress();
        }
        self.buffers.keep(if self.is_holding { kept } else { 0 });
        let waker = Waker::from(Arc::clone(&self.wakers));
        if self.is_holding
            && self.buffers.poll_cut(&Context::from_waker(&waker), is_waiting_for_client).is_ready()
        {
            (self.stream, self.inbox, self.inbox_size) = Default::default();
            self.buffers.keep(0);
            self.buffers.note_progress();
            self.give_up(CloseCode::Away);
            waker.wake();
        }
    }

    /// Notes a sign that the client is still there.
    pub(super) fn reset_idle_timer(&mut self) {
        (self.next_check, self.is_pinged) = (Instant::now() + self.ping_after, false);
    }

    pub(super) fn give_up(&mut self, code: CloseCode) {
        let code = *self.ended.get_or_insert(code);
        self.close.get_or_insert(CloseFrame { code, reason: "".into() });
        self.disconnect.report();
    }

    fn check(&mut self, now: Instant) {
        self.next_check = now + self.ping_after;
        if self.ended.is_some() || self.is_pinged {
            self.give_up(CloseCode::Away);
            self.wakers.handler.wake();
        } else {
            // With a full inbox the pong could not be read, so expect none. A failed write still reveals a lost client.
            (self.owes_ping, self.is_pinged) = (true, !self.is_full());
        }
    }

    fn read_ahead(&mut self, now: Instant, cx: &Context<'_>) {
        for _ in 0..FRAMES_PER_POLL {
            let may_read = self.ended.is_none() && now >= self.resume_at && !self.is_full();
            if !may_read || self.poll_frame().is_pending() {
                return;
            }
            self.wakers.handler.wake();
        }
        cx.waker().wake_by_ref();
    }

    fn is_full(&self) -> bool {
        self.inbox_size >= MOST_READ_AHEAD
    }

    fn leave_time_to_answer(&mut self) {
        self.resume_at = Instant::now() + ANSWER_TIME.min(self.ping_after / 2);
    }

    /// Reads one frame, and acts on it.
    fn poll_frame(&mut self) -> Poll<()> {
        // Write pending control frames first, or tungstenite would read on while its pongs pile up unsent.
        ready!(self.poll_control_frames());
        let waker = Waker::from(Arc::clone(&self.wakers));
        let frame = match &mut self.stream {
            Some(stream) => ready!(stream.poll_next_unpin(&mut Context::from_waker(&waker))),
            None => None,
        };
        self.reset_idle_timer();
        self.owes_flush = matches!(frame, Some(Ok(Frame::Ping(_) | Frame::Close(_))));
        match frame {
            Some(Ok(Frame::Text(text))) => self.queue(text.len(), text.as_str().into()),
            Some(Ok(Frame::Binary(bytes))) => self.queue(bytes.len(), bytes.into()),
            Some(Ok(Frame::Close(_))) | None => self.ended = Some(CloseCode::Normal),
            Some(Ok(_)) => {}
            Some(Err(WireError::Capacity(_))) => self.ended = Some(CloseCode::Size),
            Some(Err(WireError::Utf8(_))) => self.ended = Some(CloseCode::Invalid),
            Some(Err(_)) => self.ended = Some(CloseCode::Protocol),
        }
        Poll::Ready(())
    }

    fn queue(&mut self, length: usize, message: Message) {
        if self.inbox.is_empty() {
            self.leave_time_to_answer();
        }
        let size = length + size_of::<(Message, usize)>();
        self.inbox_size += size;
        self.inbox.push_back((message, size));
    }

    /// Writes the ping that is due, and tungstenite's answer to a ping or a close.
    fn poll_control_frames(&mut self) -> Poll<()> {
        if self.owes_ping || self.owes_flush {
            let mut ping = self.owes_ping.then(|| Frame::Ping(Bytes::new()));
            let written = self.poll_write(&mut ping);
            (self.owes_ping, self.owes_flush) = (ping.is_some(), true);
            if ready!(written).is_err() {
                self.ended.get_or_insert(CloseCode::Away);
            }
            (self.owes_ping, self.owes_flush) = (false, false);
        }
        Poll::Ready(())
    }

    fn poll_write(&mut self, frame: &mut Option<Frame>) -> Poll<Result<(), WireError>> {
        let Some(stream) = &mut self.stream else { return Err(WireError::AlreadyClosed).into() };
        let waker = Waker::from(Arc::clone(&self.wakers));
        let cx = &mut Context::from_waker(&waker);
        ready!(stream.poll_ready_unpin(cx))?;
        frame.take().map_or(Ok(()), |frame| stream.start_send_unpin(frame))?;
        stream.poll_flush_unpin(cx)
    }
}
