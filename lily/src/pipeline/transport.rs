use std::task::{Context, Poll};

use super::{Outgoing, RawConnection};
use crate::error::Error;
use crate::runtime::load::{Cut, Lane};

/// One request's end of a connection.
pub(crate) trait Transport {
    /// Feeds the request's body and watches the client, while the application works.
    fn attend(&mut self, cx: &mut Context<'_>);

    /// Whether the client has closed its side or reset the request, as far as was last seen.
    fn client_left(&self) -> bool;

    /// Whether it has reset the request, and so cannot be answered.
    fn is_reset(&self) -> bool;

    /// Where the request waits, if it has to.
    fn lane(&self) -> Lane {
        Lane::Single
    }

    /// Takes the response. From here on its status stands.
    fn commit(&mut self, response: http::Response<Outgoing>, is_body_unread: bool);

    /// Sends the response, and watches the client meanwhile.
    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Delivery>;

    /// Whether more of the request's body can still arrive, now that the response is sent.
    fn may_receive_body(&self) -> bool;

    /// Notes that a stream has read the request's body to its end.
    fn body_was_read(&mut self) {}

    /// Gives up the connection, after a 101 that was sent.
    fn upgrade(&mut self) -> Option<RawConnection> {
        None
    }

    /// Drops what is left of the response, and ends the transport so that the client can tell.
    fn cut(&mut self);
}

/// How sending a response ended.
pub(crate) enum Delivery {
    Sent,
    /// A write failed, or the client reset the request.
    Broken,
    /// The client took nothing for too long.
    Cut(Cut),
    /// The body failed. What it had produced has been sent.
    Failed(Error),
}
