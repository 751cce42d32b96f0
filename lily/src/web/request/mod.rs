//! The request, as guards, middleware, extractors and actions see it.

mod body;
#[cfg(feature = "multipart")]
mod buffered;
#[cfg(feature = "cookies")]
mod cookies;
mod endpoint;
mod expectation;
mod head;
mod inbox;
mod incoming;
mod memory;
mod origin;
mod principal;
mod reader;
pub(crate) mod spare_headers;
mod tasks;

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use http::{Extensions, HeaderMap, Method, Uri, Version};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub use body::BodyStream;
use body::RequestBody;
#[cfg(feature = "multipart")]
pub(crate) use buffered::Buffered;
#[cfg(feature = "cookies")]
pub use cookies::{CookieKey, Cookies, SecuredCookies};
pub(crate) use endpoint::Endpoint;
pub(crate) use expectation::{Expectation, Interest};
pub(crate) use head::CheckedHost;
pub(crate) use inbox::{CONNECTION_WINDOW, Inbox, Inflow, Intake};
pub(crate) use incoming::Incoming;
use memory::BodyMemory;
pub(crate) use origin::Grant;
pub use principal::Principal;
pub use tasks::Tasks;

use crate::container::{Binding, Locals, Resolving, Scope, ScopeContext, Scoped};
use crate::error::{Error, Result};
use crate::runtime::cancellation::ExecutionCancellation;
use crate::runtime::load::Budget;
use crate::runtime::supervision::catch_panic;
use crate::settings::Settings;
use crate::support::syntax::parameter_names;

/// The byte range of each path parameter in the path.
pub(crate) type Parameters = SmallVec<[Range<u32>; 4]>;

/// One request: its head, its body, and what has been attached to it.
///
/// An action takes it as `&Request`. Guards, middleware and extractors may also change it.
///
/// ```
/// use lily::prelude::*;
///
/// async fn describe(request: &Request) -> String {
///     format!("{} {} from {}", request.method(), request.uri().path(), request.client_ip())
/// }
/// ```
pub struct Request {
    method: Method,
    uri: Uri,
    version: Version,
    headers: HeaderMap,
    extensions: Extensions,
    /// What CORS allows the request's origin.
    pub(crate) grant: Option<Grant>,
    #[cfg(feature = "cookies")]
    cookies: Option<Cookies>,
    parameters: Parameters,
    peer: Option<SocketAddr>,
    body: RequestBody,
    pub(crate) cancellation: ExecutionCancellation,
    pub(crate) tasks: Option<Tasks>,
    pub(crate) scope: Scope,
    pub(crate) locals: Locals,
    endpoint: Arc<Endpoint>,
    memory: BodyMemory,
}

impl Request {
    /// An empty request, for `begin` to fill. After `end` it can be filled again, which reuses its allocations.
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
            extensions: Extensions::new(),
            grant: None,
            #[cfg(feature = "cookies")]
            cookies: None,
            parameters: Parameters::new(),
            peer,
            body: RequestBody::Taken,
            cancellation,
            tasks: None,
            scope: Scope::default(),
            locals: Locals::default(),
            endpoint: Arc::clone(endpoint),
            memory: BodyMemory::default(),
        }
    }

    /// Takes the head and the body. The caller routes it and admits it.
    #[inline]
    pub(crate) fn begin(&mut self, head: http::request::Parts, body: Incoming) {
        (self.method, self.uri, self.version) = (head.method, head.uri, head.version);
        (self.headers, self.body) = (head.headers, RequestBody::new(body));
    }

    /// The method and headers, which the router reads, and the URI and parameters, which it writes.
    #[inline]
    pub(crate) fn target_mut(&mut self) -> (&Method, &HeaderMap, &mut Uri, &mut Parameters) {
        (&self.method, &self.headers, &mut self.uri, &mut self.parameters)
    }

    /// Clears the state that `begin` and admission do not overwrite, so that none leaks into the next request.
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
            extensions,
            grant,
            #[cfg(feature = "cookies")]
            cookies,
            scope,
            locals,
            parameters,
            tasks,
            endpoint: _,
            memory: _,
        } = self;
        debug_assert!(scope.is_empty() && locals.is_empty(), "cleanup has emptied these");
        parameters.clear();
        (*tasks, *grant) = (None, None);
        #[cfg(feature = "cookies")]
        cookies.take();
        if !extensions.is_empty() {
            let _ = catch_panic(|| extensions.clear());
        }
        self.scope.reopen();
        self.release_memory();
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The path and the query, on every protocol. The path is the normalized one that was matched: needless escapes are
    /// decoded, and there is no trailing slash outside a `{*rest}`.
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

    /// The values that tower layers have attached. Lily's guards and middleware use [`local`](Self::local).
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// The extensions, to pass a value to a tower layer or a mounted service.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// The other end of the connection, which may be a proxy. Only TCP connections have one.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// The template of the matched route, such as `/orders/{id}`, or `None` if none matched.
    pub fn route(&self) -> Option<&'static str> {
        self.endpoint().template
    }

    /// For `path_to!`.
    #[doc(hidden)]
    pub fn path_prefix(&self) -> &crate::web::template::Prefix {
        &self.endpoint.prefix
    }

    /// The decoded path parameter `name`, as the action gets it.
    pub fn param(&self, name: &str) -> Option<Cow<'_, str>> {
        let index = parameter_names(self.route()?).position(|declared| declared == name)?;
        // The target is gone once the response has been committed, which only an observer can see.
        (self.uri.path() != "/").then(|| self.parameter(index))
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

    /// For a [`Handler`](crate::integration::Handler): the path below its prefix, still percent-encoded. The result is
    /// empty, or starts with a slash.
    pub fn path_below_mount(&self) -> &str {
        let (path, prefix) = (self.uri.path(), self.route().unwrap_or_default());
        path.strip_prefix(prefix.trim_end_matches('/')).unwrap_or(path)
    }

    /// The values that guards and middleware have attached.
    pub fn local(&self) -> &Locals {
        &self.locals
    }

    /// The attached values, to add one. An action then takes it as a [`Local`](crate::Local).
    pub fn local_mut(&mut self) -> &mut Locals {
        &mut self.locals
    }

    /// The request's cancellation signal.
    pub fn cancellation(&self) -> &ExecutionCancellation {
        &self.cancellation
    }

    /// The spawner for the request's helper tasks.
    pub fn tasks(&mut self) -> &Tasks {
        self.tasks
            .get_or_insert_with(|| Tasks::new(self.endpoint.instances.supervisor.workers.clone()))
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    #[inline]
    pub(crate) fn set_endpoint(&mut self, endpoint: &Arc<Endpoint>) {
        // Skip the clone if possible: a connection mostly repeats one route, and all threads contend on its reference
        // count.
        if !Arc::ptr_eq(&self.endpoint, endpoint) {
            self.endpoint = Arc::clone(endpoint);
        }
    }

    /// The app's settings.
    pub fn settings(&self) -> &Settings {
        &self.endpoint.settings
    }

    /// The app's budgets of memory and file descriptors, for code that keeps memory or open files for this request.
    pub fn budget(&self) -> Budget {
        Budget(Arc::clone(&self.endpoint.load))
    }

    #[inline]
    pub(crate) fn resolve(&self, binding: &Binding) -> Resolving<'_> {
        let context = ScopeContext { locals: &self.locals, cancellation: &self.cancellation };
        self.endpoint.instances.resolve(binding.node, &self.scope, context)
    }

    /// The bytes of the head beyond 4 KiB. A head up to that size is part of what any request in flight costs.
    pub(crate) fn footprint(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let target = self.uri.path_and_query().map_or(0, |target| target.as_str().len());
        (target + headers.sum::<usize>()).saturating_sub(4096)
    }

    /// Drops the URI and the headers. They point into the connection's read buffer, which can then be reused.
    #[inline]
    pub(crate) fn release_head(&mut self) {
        self.uri = Uri::default();
        spare_headers::recycle(&mut self.headers);
    }
}

impl<T: ?Sized + 'static> Scoped<T> {
    /// The service in this request's scope: the same one that the action gets as a
    /// [`Service`](crate::Service). It is made on first use, and disposed with the request.
    ///
    /// # Errors
    ///
    /// Fails with the error from constructing or initializing the service or one of its dependencies. Fails with 500 if
    /// this `Scoped` belongs to another container than the request does.
    ///
    /// # Cancel safety
    ///
    /// The future may be dropped. A service that was constructed by then is still disposed with the request. If its
    /// `initialize` had not finished, the next call constructs a new instance.
    pub async fn get(&self, request: &Request) -> Result<Arc<T>> {
        if !std::ptr::eq(self.instances.as_ptr(), Arc::as_ptr(&request.endpoint.instances)) {
            return Err(Error::internal(format!("this {self:?} belongs to another container")));
        }
        Ok(self.binding.cast(request.resolve(&self.binding).await?))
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
