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

use crate::container::{Dependency, Key, Want};
use crate::error::{Location, Result};
use crate::support::probe::Probe;
use crate::support::sync::BoxFuture;
use crate::web::request::{Principal, Request};

/// A type that an action can take as an argument.
///
/// Extractors run in the order of the arguments, after the path parameters. An extractor that uses [`Service`] or
/// [`Local`](crate::Local) lists them in `declare`, so that `build()` can check that they exist.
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
    /// Whether the extractor consumes the body. An action may have only one such argument. Lily checks the rules of the
    /// `#[validated]` types that such an extractor deserializes.
    const TAKES_BODY: bool = false;

    /// Whether this is a built-in extractor, which itself runs the validation rules of what it parses.
    #[doc(hidden)]
    const RUNS_RULES: bool = false;

    /// Declares the services and locals that `from_request` will ask for.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Extracts the value from the request.
    ///
    /// # Errors
    ///
    /// An error becomes the response, and the action does not run.
    fn from_request(request: &mut Request) -> impl Future<Output = Result<Self>> + Send;
}

/// An extractor that an action may also take as an `Option`. The argument is `None` only if the value is absent from
/// the request. A value that is present but invalid is still refused.
pub trait OptionalFromRequest: FromRequest {
    /// Whether the value is present in the request.
    fn is_present(request: &Request) -> bool;

    /// Like [`FromRequest::declare`], for an action that takes the extractor as an `Option`.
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

/// Implements `Deref`, `DerefMut` and `Wrapper` for a newtype `Name<T>(pub T)`. With `parsed`, it also declares that
/// the extractor's parser runs the validation rules.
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
    /// `T::TAKES_BODY`, for a `T` that is an extractor.
    pub const TAKES_BODY: bool = T::TAKES_BODY;

    /// Runs the extractor.
    pub fn extract(request: &mut Request) -> impl Future<Output = Result<T>> + Send {
        T::from_request(request)
    }

    /// Whether `T` may deserialize `#[validated]` types with a parser that does not check their rules.
    pub const MAY_PARSE: bool = T::TAKES_BODY && !T::RUNS_RULES;

    /// Runs an extractor for which `MAY_PARSE` holds, and checks the rules. The future is boxed, so that it does not
    /// enlarge the futures of actions that never take this branch.
    pub fn extract_validated(request: &mut Request) -> BoxFuture<'_, Result<T>>
    where
        T: 'static,
    {
        Box::pin(validate::extract_validated(request))
    }
}

/// The fallback items of [`Probe`] for a type that is not an extractor. The compile error for that comes from
/// elsewhere.
pub trait NotAnExtractor<T> {
    /// A type that is not an extractor takes no body.
    const TAKES_BODY: bool = false;

    /// A type that is not an extractor parses nothing.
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
    /// The users that guards sign in, each with whether the route is sure to have one of that type.
    pub(crate) users: Vec<(Key, bool)>,
    pub(crate) is_for_value: bool,
}

impl Needs {
    pub(crate) fn at(location: Location) -> Self {
        Self { dependencies: Vec::new(), location, users: Vec::new(), is_for_value: false }
    }

    /// For a guard: whether it was given as a value, so that its `declare_value` follows.
    pub fn is_for_value(&self) -> bool {
        self.is_for_value
    }

    /// For a guard: it signs a `P` in, or else refuses the request. The route can then take a `Local<P>`.
    pub fn signs_in<P: Principal>(&mut self) {
        self.users.push((Key::of::<P>(), true));
    }

    /// For a guard: it signs a `P` in if there are credentials, and lets other requests pass. The route can take a
    /// `Local<P>` only after a guard that [requires a user](Self::requires_user).
    pub fn may_sign_in<P: Principal>(&mut self) {
        self.users.push((Key::of::<P>(), false));
    }

    /// For a guard: it refuses a request on which no earlier guard has signed anyone in.
    pub fn requires_user(&mut self) {
        // With users of two types, either one gets past such a guard.
        if self.users.windows(2).all(|pair| pair[0].0 == pair[1].0) {
            self.users.iter_mut().for_each(|(_, is_certain)| *is_certain = true);
        }
    }

    fn add<T: ?Sized + 'static>(&mut self, want: Want) {
        self.dependencies.push(Dependency::on::<T>(want, self.location));
    }
}
