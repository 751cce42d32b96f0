//! The request, as guards, middleware, extractors and actions see it.

mod body;
mod endpoint;
mod incoming;
pub(crate) mod spare_headers;
mod tasks;

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, Method, Uri, Version};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub use body::BodyStream;
use body::RequestBody;
use endpoint::Admission;
pub(crate) use endpoint::{Endpoint, Load};
pub(crate) use incoming::Incoming;
pub use tasks::Tasks;

use crate::cancellation::ExecutionCancellation;
use crate::container::{Binding, Locals, Scope, ScopeContext, Scoped};
use crate::error::{Error, Result};

/// Where each path parameter stands in the path.
pub(crate) type Parameters = SmallVec<[Range<u32>; 4]>;

/// One request: its head, its body, and what has been attached to it.
///
/// An action takes it as `&Request`. Guards, middleware and extractors may also change it.
pub struct Request {
    method: Method,
    uri: Uri,
    version: Version,
    headers: HeaderMap,
    parameters: Parameters,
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
    /// A request that has not begun. One that has ended can begin again, which saves its allocations.
    pub(crate) fn vacant(
        cancellation: ExecutionCancellation,
        endpoint: &Arc<Endpoint>,
        peer: Option<SocketAddr>,
    ) -> Self {
        Self {
            method: Method::GET,
            uri: Uri::default(),
            version: Version::default(),
            headers: HeaderMap::new(),
            parameters: Parameters::new(),
            peer,
            body: RequestBody::Taken,
            cancellation,
            tasks: None,
            scope: Scope::default(),
            locals: Locals::default(),
            admission: Admission::vacant(endpoint),
        }
    }

    /// Takes the head and the body. The caller routes it and admits it.
    #[inline]
    pub(crate) fn begin(
        &mut self,
        head: http::request::Parts,
        body: Incoming,
    ) -> (&Method, &mut Uri, &mut Parameters) {
        (self.method, self.uri, self.version) = (head.method, head.uri, head.version);
        (self.headers, self.body) = (head.headers, RequestBody::new(body));
        (&self.method, &mut self.uri, &mut self.parameters)
    }

    /// Leaves nothing for the next request to find, and ends this one's time in flight.
    #[inline]
    pub(crate) fn end(&mut self) {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self {
            method: _replaced,
            uri: _,
            version: _,
            headers: _,
            body: _,
            cancellation: _,
            peer: _same_connection,
            scope,
            locals,
            parameters,
            tasks,
            admission,
        } = self;
        debug_assert!(scope.is_empty() && locals.is_empty(), "cleanup has emptied these");
        parameters.clear();
        *tasks = None;
        admission.end();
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
        let mut names = self
            .route()?
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        names
            .position(|declared| declared.trim_start_matches('*') == name)
            .map(|index| self.parameter(index))
    }

    /// The decoded path parameter at `index`, counting from the left.
    #[inline]
    pub(crate) fn parameter(&self, index: usize) -> Cow<'_, str> {
        let place = &self.parameters[index];
        let raw = &self.uri.path()[place.start as usize..place.end as usize];
        // The router has refused every path that does not decode to UTF-8.
        if raw.bytes().any(|byte| byte == b'%') {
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
    #[inline]
    pub(crate) fn release_head(&mut self) {
        self.uri = Uri::default();
        spare_headers::recycle(&mut self.headers);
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
