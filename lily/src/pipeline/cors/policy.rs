//! The CORS policy at request time. It checks the origin as a request's first step, and adds the CORS headers when the
//! response is finalized.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method};

use crate::container::{Binding, Instance, Link};
use crate::error::{Error, Result};
use crate::support::address::Origin;
use crate::support::sync::BoxFuture;
use crate::web::request::{Grant, Request};
use crate::web::response::{IntoResponse, Response};

pub(super) const ANY: HeaderValue = HeaderValue::from_static("*");

/// A type-erased call of `AllowOrigin::allows`.
pub(super) type Ask = for<'a> fn(&Binding, Instance, &'a str) -> BoxFuture<'a, Result<bool>>;

/// The value of `Access-Control-Request-Method`, if the request is a preflight.
#[inline]
pub(crate) fn asked_method<'a>(method: &Method, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
    if method == Method::OPTIONS && headers.contains_key(ORIGIN) {
        headers.get(ACCESS_CONTROL_REQUEST_METHOD)
    } else {
        None
    }
}

/// Whether `origin` is in `listed` after normalization, which ignores letter case, a default port and a trailing slash.
#[cold]
fn is_respelled(origin: &HeaderValue, listed: &[String]) -> bool {
    origin
        .to_str()
        .ok()
        .and_then(Origin::parse)
        .is_some_and(|origin| listed.contains(&origin.to_string()))
}

/// A validated [`Cors`](super::Cors), with its header values built in advance.
pub(crate) struct CorsPolicy {
    /// `None` allows every origin.
    pub(super) origins: Option<Vec<String>>,
    pub(super) service: Option<([Link; 1], Ask)>,
    pub(super) methods: Option<HeaderValue>,
    pub(super) headers: Option<HeaderValue>,
    pub(super) exposed: Option<HeaderValue>,
    pub(super) credentials: bool,
    pub(super) max_age: HeaderValue,
}

impl CorsPolicy {
    /// The policy's dependency on its `AllowOrigin` service, if it has one.
    pub(crate) fn links(&self) -> &[Link] {
        self.service.as_ref().map_or(&[], |(links, _)| links)
    }

    /// Grants the request's origin if it is listed. Returns `true` if [`check`](Self::check) can be skipped: no service
    /// needs to be asked, and the request cannot be a preflight.
    #[inline]
    pub(crate) fn decide_by_list(&self, request: &mut Request) -> bool {
        self.grant_if_listed(request);
        (self.service.is_none() || request.grant.is_some()) && request.method() != Method::OPTIONS
    }

    /// Asks the `AllowOrigin` service about an origin that is not listed. Returns the response to a preflight or the
    /// service's error, and `None` if the request is to continue.
    pub(crate) async fn check(&self, request: &mut Request) -> Option<Result<Response>> {
        if let Some(([link], ask)) = self.service.as_ref().filter(|_| request.grant.is_none())
            && let Err(error) = self.ask_service(&link.bindings[0], *ask, request).await
        {
            return Some(Err(error));
        }
        let asked = asked_method(request.method(), request.headers())?;
        Some(self.preflight(asked, request))
    }

    #[inline(always)]
    fn grant_if_listed(&self, request: &mut Request) {
        let origin = match &self.origins {
            Some(listed) => request
                .headers()
                .get(ORIGIN)
                .filter(|origin| {
                    listed.iter().any(|listed| origin.as_bytes() == listed.as_bytes())
                        || is_respelled(origin, listed)
                })
                .cloned(),
            None => Some(ANY),
        };
        request.grant = origin.map(|origin| Grant { origin, has_credentials: self.credentials });
    }

    async fn ask_service(&self, binding: &Binding, ask: Ask, request: &mut Request) -> Result<()> {
        let Some(origin) = request.headers().get(ORIGIN).cloned() else { return Ok(()) };
        // Pass on only well-formed origins: any site can send "null", and an echoed "*" would act as a wildcard.
        let Some(text) =
            origin.to_str().ok().and_then(Origin::parse).map(|origin| origin.to_string())
        else {
            return Ok(());
        };
        if ask(binding, request.endpoint().instances.singleton(binding.node)?, &text).await? {
            request.grant = Some(Grant { origin, has_credentials: self.credentials });
        }
        Ok(())
    }

    #[cold]
    fn preflight(&self, asked_method: &HeaderValue, request: &Request) -> Result<Response> {
        if request.grant.is_none() {
            return Err(Error::forbidden("This origin may not call the service.")
                .with_field("Origin", "is not allowed"));
        }
        let mut response = ().into_response()?;
        let headers = response.headers_mut();
        headers.insert(
            ACCESS_CONTROL_ALLOW_METHODS,
            self.methods.as_ref().unwrap_or(asked_method).clone(),
        );
        if let Some(allowed) =
            self.headers.as_ref().or(request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS))
        {
            headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, allowed.clone());
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, self.max_age.clone());
        headers.insert(
            VARY,
            HeaderValue::from_static(
                "access-control-request-method, access-control-request-headers",
            ),
        );
        Ok(response)
    }

    /// Adds the response's CORS headers. A request that `was_refused` at admission has skipped the CORS step, so its
    /// origin is looked up here, in the list only.
    #[inline]
    pub(crate) fn decorate(
        &self,
        request: &mut Request,
        was_refused: bool,
        response: &mut HeaderMap,
    ) {
        if was_refused {
            self.decide_by_list(request);
        }
        if self.origins.is_some() {
            // Set `Vary` for a refused origin too, or a cache could serve this response to an allowed origin.
            response.append(VARY, const { HeaderValue::from_static("origin") });
        }
        let Some(Grant { origin, has_credentials }) = request.grant.take() else { return };
        response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if has_credentials {
            response.insert(
                ACCESS_CONTROL_ALLOW_CREDENTIALS,
                const { HeaderValue::from_static("true") },
            );
        }
        if let Some(exposed) = &self.exposed {
            response.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
        }
    }
}
