//! The extractors that only hand over a part of the request.

use std::net::IpAddr;

use bytes::Bytes;

use super::{FromRequest, Needs, OptionalFromRequest};
use crate::container::{Key, Local, Want};
use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::web::request::{BodyStream, Request, Tasks};

/// A reference that an action can take.
#[diagnostic::on_unimplemented(
    message = "an action cannot borrow `{Self}`",
    label = "the only reference that an action can take is `&Request`",
    note = "take an extractor by value, such as `Service<T>` or `Local<T>`"
)]
pub trait Borrowed<'a> {
    #[doc(hidden)]
    fn borrow(request: &'a Request) -> Self;
}

#[diagnostic::do_not_recommend]
impl<'a> Borrowed<'a> for &'a Request {
    fn borrow(request: &'a Request) -> Self {
        request
    }
}

#[diagnostic::do_not_recommend]
impl FromRequest for Bytes {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    fn from_request(request: &mut Request) -> impl Future<Output = Result<Self>> + Send {
        request.bytes()
    }
}

#[diagnostic::do_not_recommend]
impl FromRequest for BodyStream {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        request.body_stream()
    }
}

#[diagnostic::do_not_recommend]
impl FromRequest for ExecutionCancellation {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.cancellation().clone())
    }
}

#[diagnostic::do_not_recommend]
impl FromRequest for Tasks {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.tasks().clone())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> FromRequest for Local<T> {
    fn declare(needs: &mut Needs) {
        needs.add::<T>(Want::Local);
    }

    async fn from_request(request: &mut Request) -> Result<Self> {
        request.local().share().ok_or_else(|| {
            Error::internal(format!(
                "the guard or middleware that sets `{}` did not insert one",
                Key::of::<T>()
            ))
        })
    }
}

impl<T: Send + Sync + 'static> OptionalFromRequest for Local<T> {
    fn is_present(request: &Request) -> bool {
        request.local().get::<T>().is_some()
    }

    fn declare_optional(_: &mut Needs) {}
}

impl OptionalFromRequest for Bytes {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

/// The client's address, as [`Request::client_ip`] finds it behind trusted proxies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientIp(pub IpAddr);

#[diagnostic::do_not_recommend]
impl FromRequest for ClientIp {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(Self(request.client_ip()))
    }
}

/// `None` on a connection that has no address.
impl OptionalFromRequest for ClientIp {
    fn is_present(request: &Request) -> bool {
        request.peer_addr().is_some()
    }
}

/// The id of the last [`Event`](crate::Event) that a reconnecting client saw, from its
/// `Last-Event-ID` header. It is `None` on the first connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastEventId(pub Option<String>);

#[diagnostic::do_not_recommend]
impl FromRequest for LastEventId {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let header = request.headers().get("last-event-id").filter(|id| !id.is_empty());
        match header.map(|id| str::from_utf8(id.as_bytes())).transpose() {
            Ok(id) => Ok(Self(id.map(str::to_owned))),
            Err(_) => Err(Error::bad_request("A header is wrong.")
                .with_field("Last-Event-ID", "is not UTF-8")),
        }
    }
}
