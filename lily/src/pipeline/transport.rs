//! The interface between the pipeline and a connection, which HTTP/1.1 and HTTP/2 each implement.

use std::task::{Context, Poll};

use super::{Outgoing, RawConnection};
use crate::error::Error;
use crate::runtime::load::{Cut, Lane};

/// The connection or HTTP/2 stream of one request.
pub(crate) trait Transport {
    /// Receives the request's body and checks for a disconnect. Called while the request waits or executes.
    fn attend(&mut self, cx: &mut Context<'_>);

    /// Whether the client had closed its side or reset the request at the last poll.
    fn client_left(&self) -> bool;

    /// Whether the client has reset the request, so that no response can reach it.
    fn is_reset(&self) -> bool;

    /// The lane of the overload queue in which the request waits, if it has to.
    fn lane(&self) -> Lane {
        Lane::Single
    }

    /// Takes the response for sending. Its status cannot change after this.
    fn commit(&mut self, response: http::Response<Outgoing>, is_body_unread: bool);

    /// Sends the response, and watches the client meanwhile.
    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery>;

    /// Whether more of the request's body can still arrive, now that the response is sent.
    fn may_receive_body(&self) -> bool;

    /// Notes that a stream has read the request's body to its end.
    fn body_was_read(&mut self) {}

    /// Hands over the connection, after a 101 was sent. `None` if that is not possible.
    fn upgrade(&mut self) -> Option<RawConnection> {
        None
    }

    /// Drops the rest of the response, and closes the connection or resets the stream, so that the client can tell that
    /// the response is incomplete.
    fn cut(&mut self);
}

/// How sending a response ended.
pub(crate) enum Delivery {
    Sent,
    /// A write failed, or the client reset the request.
    Broken,
    /// The client read nothing for `server.stall_timeout`, or was evicted to free resources.
    Cut(Cut),
    /// The body stream failed. The chunks before the failure have been sent.
    Failed(Error),
}
