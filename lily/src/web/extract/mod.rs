//! What an action can take as an argument.

mod context;
#[cfg(feature = "cookies")]
mod cookies;
mod form;
#[cfg(feature = "headers")]
mod header;
mod json;
#[cfg(feature = "multipart")]
mod multipart;
mod parsing;
mod path;
mod query;
mod service;
mod urlencoded;
mod validate;

pub use context::{Borrowed, ClientIp, LastEventId};
#[cfg(feature = "cookies")]
pub use cookies::{PrivateCookies, SignedCookies};
pub use form::Form;
#[cfg(feature = "headers")]
pub use header::Header;
pub use json::Json;
#[cfg(feature = "multipart")]
pub use multipart::{Multipart, Part};
pub use path::PathParameter;
pub use query::Query;
pub use service::Service;
pub use validate::{NotAWrapper, Wrapper, named_as_sent};

use crate::container::{Dependency, Want};
use crate::error::{Location, Result};
use crate::support::probe::Probe;
use crate::support::sync::BoxFuture;
use crate::web::request::Request;

/// A type that an action can take as an argument.
///
/// Extractors run in the order of the arguments, after the path parameters. One that builds on
/// [`Service`] or [`Local`](crate::Local) says so in `declare`, so that `build()` can check it.
///
/// ```
/// use lily::prelude::*;
/// use lily::{FromRequest, Needs};
/// # struct Tenants;
/// # impl Tenants { fn find(&self, _: &[u8]) -> Option<u64> { None } }
///
/// struct Tenant(u64);
///
/// impl FromRequest for Tenant {
///     fn declare(needs: &mut Needs) {
///         Service::<Tenants>::declare(needs);
///     }
///
///     async fn from_request(request: &mut Request) -> Result<Self> {
///         let tenants = Service::<Tenants>::from_request(request).await?;
///         let name = request.headers().get("x-tenant");
///         let id = name.and_then(|name| tenants.find(name.as_bytes()));
///         id.map(Tenant).ok_or_else(|| Error::not_found("No such tenant."))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extractor",
    label = "Lily cannot get this from a request",
    note = "for a path parameter, name the argument as the path does: `id` for `{{id}}`",
    note = "otherwise take `Query<T>`, `Json<T>`, `Service<T>`, `Local<T>` or `&Request`, or implement `FromRequest`",
    note = "the `T` of `Json<T>`, `Form<T>` and `Query<T>` needs `#[derive(serde::Deserialize)]`"
)]
pub trait FromRequest: Sized + Send {
    /// Whether it consumes the body. An action may have only one such argument. The rules of the
    /// `#[validated]` types that it deserializes are checked.
    const TAKES_BODY: bool = false;

    /// Whether it is one of Lily's, which runs the rules of what it parses.
    #[doc(hidden)]
    const RUNS_RULES: bool = false;

    /// Declares the services and locals that `from_request` will ask for.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Gets the value. An error becomes the response, and the action does not run.
    fn from_request(request: &mut Request) -> impl Future<Output = Result<Self>> + Send;
}

/// An extractor that an action may also take as an `Option`. That is `None` only if the request lacks the
/// thing altogether: one that is there and wrong is still refused.
pub trait OptionalFromRequest: FromRequest {
    /// Whether the request has it.
    fn is_present(request: &Request) -> bool;

    /// Like [`FromRequest::declare`], for an action that can do without.
    fn declare_optional(needs: &mut Needs) {
        Self::declare(needs);
    }
}

#[diagnostic::do_not_recommend]
impl<T: OptionalFromRequest> FromRequest for Option<T> {
    const TAKES_BODY: bool = T::TAKES_BODY;
    const RUNS_RULES: bool = T::RUNS_RULES;

    fn declare(needs: &mut Needs) {
        T::declare_optional(needs);
    }

    async fn from_request(request: &mut Request) -> Result<Self> {
        if T::TAKES_BODY {
            request.peek_body().await?;
        }
        if T::is_present(request) { T::from_request(request).await.map(Some) } else { Ok(None) }
    }
}

/// Makes `Wrapper(pub T)` stand for its content.
macro_rules! wrapper {
    ($name:ident, parsed) => {
        wrapper!($name, true);
    };
    ($name:ident) => {
        wrapper!($name, false);
    };
    ($name:ident, $is_parsed:literal) => {
        impl<T> std::ops::Deref for $name<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T> std::ops::DerefMut for $name<T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }

        impl<T> $crate::web::extract::Wrapper for $name<T> {
            type Content = T;

            const IS_PARSED: bool = $is_parsed;

            fn content(&self) -> Option<&T> {
                Some(&self.0)
            }
        }
    };
}

use wrapper;

impl<T: FromRequest> Probe<T> {
    /// `T` is an extractor, and says so itself.
    pub const TAKES_BODY: bool = T::TAKES_BODY;

    /// Gets it.
    pub fn extract(request: &mut Request) -> impl Future<Output = Result<T>> + Send {
        T::from_request(request)
    }

    /// Whether it may parse `#[validated]` types with a parser that knows nothing of them.
    pub const MAY_PARSE: bool = T::TAKES_BODY && !T::RUNS_RULES;

    /// Gets one that may. It is on the heap, so that the actions which do not come here stay small.
    pub fn extract_validated(request: &mut Request) -> BoxFuture<'_, Result<T>>
    where
        T: 'static,
    {
        Box::pin(validate::extract_validated(request))
    }
}

/// The answers of a [`Probe`] for a type that is no extractor, which is reported elsewhere.
pub trait NotAnExtractor<T> {
    /// It takes no body.
    const TAKES_BODY: bool = false;

    /// It parses nothing.
    const MAY_PARSE: bool = false;

    /// Never called, since the program does not compile.
    fn extract_validated(request: &mut Request) -> std::future::Pending<Result<T>> {
        Self::extract(request)
    }

    /// Never called, since the program does not compile.
    fn extract(_: &mut Request) -> std::future::Pending<Result<T>> {
        std::future::pending()
    }
}

impl<T> NotAnExtractor<T> for Probe<T> {}

/// What an action's extractors depend on. See [`FromRequest::declare`].
#[derive(Debug)]
pub struct Needs {
    pub(crate) dependencies: Vec<Dependency>,
    /// The argument that is being declared.
    pub(crate) location: Location,
}

impl Needs {
    fn add<T: ?Sized + 'static>(&mut self, want: Want) {
        self.dependencies.push(Dependency::on::<T>(want, self.location));
    }
}
