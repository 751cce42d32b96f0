//! What an action can take as an argument.

mod context;
mod json;
mod path;
mod query;
mod service;

pub use context::{Borrowed, LastEventId};
pub use json::Json;
pub use path::PathParameter;
pub use query::Query;
pub use service::Service;

use crate::container::{Dependency, Probe, Want};
use crate::error::{Error, Location, Result};
use crate::request::Request;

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
    note = "the `T` of `Json<T>` and `Query<T>` needs `#[derive(serde::Deserialize)]`"
)]
pub trait FromRequest: Sized + Send {
    /// Whether it consumes the body. An action may have only one such argument.
    const TAKES_BODY: bool = false;

    /// Declares the services and locals that `from_request` will ask for.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Gets the value. An error becomes the response, and the action does not run.
    fn from_request(request: &mut Request) -> impl Future<Output = Result<Self>> + Send;
}

impl<T: FromRequest> Probe<T> {
    /// `T` is an extractor, and says so itself.
    pub const TAKES_BODY: bool = T::TAKES_BODY;

    /// Gets it.
    pub fn extract(request: &mut Request) -> impl Future<Output = Result<T>> + Send {
        T::from_request(request)
    }
}

/// The answers of a [`Probe`] for a type that is no extractor, which is reported elsewhere.
pub trait NotAnExtractor<T> {
    /// It takes no body.
    const TAKES_BODY: bool = false;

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

/// Names the field that serde stumbled on, if it was inside one.
fn at_field(error: Error, path: &serde_path_to_error::Path, detail: &str) -> Error {
    // serde reports a missing field at its parent, and names it only in the text.
    let missing = detail.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let parent = path.iter().next().map(|_| path.to_string());
    let field = match (parent, missing) {
        (Some(parent), Some(name)) => format!("{parent}.{name}"),
        (None, Some(name)) => name.to_owned(),
        (Some(field), None) => field,
        (None, None) => String::new(),
    };
    error.with_field(shorten(&field), shorten(detail))
}

/// serde quotes the input, which may be megabytes long. What it expected comes last.
fn shorten(text: &str) -> String {
    const KEPT: usize = 120;
    if text.len() <= 2 * KEPT {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(KEPT), text.ceil_char_boundary(text.len() - KEPT));
    format!("{}…{}", &text[..head], &text[tail..])
}
