//! The request, as guards, middleware, extractors and actions see it.

mod body;
mod endpoint;
mod incoming;
mod tasks;

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderMap, Method, Uri, Version};
use percent_encoding::percent_decode_str;

pub use body::BodyStream;
use body::RequestBody;
pub(crate) use endpoint::{Admission, Endpoint, Load};
pub(crate) use incoming::Incoming;
pub use tasks::Tasks;

use crate::cancellation::ExecutionCancellation;
use crate::container::{Binding, Locals, Scope, ScopeContext, Scoped};
use crate::error::{Error, Result};

/// One request: its head, its body, and what has been attached to it.
///
/// An action takes it as `&Request`. Guards, middleware and extractors may also change it.
pub struct Request {
    method: Method,
    uri: Uri,
    version: Version,
    headers: HeaderMap,
    peer: Option<SocketAddr>,
    body: RequestBody,
    pub(crate) cancellation: ExecutionCancellation,
    pub(crate) tasks: Option<Tasks>,
    pub(crate) scope: Scope,
    pub(crate) locals: Locals,
    /// Last, so that the request is in flight until every other field's destructor has run.
    pub(crate) admission: Admission,
}

impl Request {
    pub(crate) fn new(
        head: http::request::Parts,
        body: Incoming,
        peer: Option<SocketAddr>,
        cancellation: ExecutionCancellation,
        admission: Admission,
    ) -> Self {
        Self {
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: head.headers,
            peer,
            body: RequestBody::new(body),
            cancellation,
            tasks: None,
            scope: Scope::default(),
            locals: Locals::default(),
            admission,
        }
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The target. Its path is the one that was matched: needless escapes are undone, and there is
    /// no trailing slash outside a `{*rest}`.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The HTTP version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The headers, to change them for what runs later.
    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.headers
    }

    /// The other end of the connection, which may be a proxy. Only TCP connections have one.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// The template of the matched route, such as `/orders/{id}`, or `None` if none matched.
    pub fn route(&self) -> Option<&'static str> {
        self.endpoint().template
    }

    /// The decoded path parameter `name`, as the action gets it.
    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        self.route()?.split('/').enumerate().find_map(|(index, segment)| {
            let declared = segment.strip_prefix('{')?.strip_suffix('}')?;
            let is_rest = declared.strip_prefix('*') == Some(name);
            (is_rest || declared == name).then(|| self.segment(index, is_rest))
        })
    }

    /// The decoded path segment at `index`, or the whole path from there on. The slash at the start
    /// of the path ends segment 0.
    pub(crate) fn segment(&self, index: usize, is_rest: bool) -> Cow<'_, str> {
        let path = self.uri.path();
        let end_of = |text: &str| text.bytes().position(|byte| byte == b'/').unwrap_or(text.len());
        let rest =
            (0..index).fold(path, |rest, _| rest.get(end_of(rest) + 1..).unwrap_or_default());
        let raw = if is_rest { rest } else { &rest[..end_of(rest)] };
        // The router has refused every path that does not decode to UTF-8.
        if raw.contains('%') {
            percent_decode_str(raw).decode_utf8_lossy()
        } else {
            Cow::Borrowed(raw)
        }
    }

    /// The values that guards and middleware have attached.
    pub fn local(&self) -> &Locals {
        &self.locals
    }

    /// The attached values, to add one. An action then takes it as a [`Local`](crate::Local).
    pub fn local_mut(&mut self) -> &mut Locals {
        &mut self.locals
    }

    /// The request's signal.
    pub fn cancellation(&self) -> &ExecutionCancellation {
        &self.cancellation
    }

    /// Spawns the request's helpers.
    pub fn tasks(&mut self) -> &Tasks {
        self.tasks.get_or_insert_with(|| Tasks::new(self.admission.endpoint.store.workers.clone()))
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.admission.endpoint
    }

    pub(crate) async fn resolve<T: ?Sized + 'static>(&self, binding: &Binding) -> Result<Arc<T>> {
        let context = ScopeContext { locals: &self.locals, cancellation: &self.cancellation };
        Ok(binding.cast(self.endpoint().store.resolve(binding.node, &self.scope, context).await?))
    }

    /// Lets go of the connection's read buffer, which the head points into, so that it is reused.
    pub(crate) fn release_head(&mut self) {
        self.uri = Uri::default();
        self.headers.clear();
    }
}

impl<T: ?Sized + 'static> Scoped<T> {
    /// The service in this request's scope: the same one that the action gets as a
    /// [`Service`](crate::Service). It is made on first use, and disposed with the request.
    pub async fn get(&self, request: &Request) -> Result<Arc<T>> {
        if !std::ptr::eq(self.store.as_ptr(), Arc::as_ptr(&request.endpoint().store)) {
            return Err(Error::internal(format!("this {self:?} belongs to another container")));
        }
        request.resolve(&self.binding).await
    }
}

/// Leaves out the headers and the query, which may hold credentials.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.uri.path())
            .finish_non_exhaustive()
    }
}
