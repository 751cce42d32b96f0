//! The error of application code, and the error of `build()`.

mod adapter;
mod build;
mod cancelled;
mod problem;

use std::any::Any;
use std::borrow::Cow;
use std::error::Error as StdError;
use std::ops::Deref;
use std::{fmt, io, iter};

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

pub(crate) use adapter::extensions;
pub use adapter::{ErrorAdapter, Extension, Registered};
pub(crate) use build::Mistakes;
pub use build::{BuildError, Location};
pub use cancelled::{CancelReason, Cancelled};
pub use problem::{AsError, Inside, NoError, NotAProblem, Problem, ProblemType};

/// Any standard error, boxed.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is a [`lily::Error`](Error) unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A status, a message for the client, and a private cause.
///
/// The client gets it as `application/problem+json`. `?` turns any standard error into a 500 whose
/// cause is logged and never sent.
///
/// ```
/// use lily::prelude::*;
///
/// fn stock(sku: &str) -> Result<u32> {
///     if sku.is_empty() {
///         return Err(Error::bad_request("Name an article.").with_field("sku", "is empty"));
///     }
///     Ok(std::fs::read_to_string("stock.txt")?.trim().parse()?)
/// }
/// # assert_eq!(stock("").unwrap_err().status(), 400);
/// ```
pub struct Error(Box<Standard>);

#[derive(Debug)]
pub(crate) struct Details {
    pub(crate) status: StatusCode,
    pub(crate) message: Option<Cow<'static, str>>,
    pub(crate) fields: Vec<(String, String)>,
    pub(crate) headers: HeaderMap,
    cause: Option<BoxError>,
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident => $status:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(message: impl Into<Cow<'static, str>>) -> Self {
            Self::new(StatusCode::$status, message)
        }
    )*};
}

impl Error {
    /// An error with this status, whose message the client will read.
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        let mut error = Self::from_status(status);
        error.0.0.message = Some(message.into());
        error
    }

    constructors! {
        /// 400: the request is malformed.
        bad_request => BAD_REQUEST,
        /// 401: the client has not shown who it is.
        unauthorized => UNAUTHORIZED,
        /// 403: the client may not do this.
        forbidden => FORBIDDEN,
        /// 404: there is no such thing.
        not_found => NOT_FOUND,
        /// 409: the request conflicts with the current state.
        conflict => CONFLICT,
        /// 422: the request is well formed, but its content is wrong.
        unprocessable => UNPROCESSABLE_ENTITY,
        /// 503: the service cannot do this now.
        unavailable => SERVICE_UNAVAILABLE,
    }

    /// 500, with a cause that is logged and never sent.
    pub fn internal(cause: impl Into<BoxError>) -> Self {
        Self::from_status(StatusCode::INTERNAL_SERVER_ERROR).with_cause(cause)
    }

    /// Adds the private cause.
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<BoxError>) -> Self {
        self.0.0.cause = Some(cause.into());
        self
    }

    /// Names a field at fault, and what is wrong with it. The client reads both.
    #[must_use]
    pub fn with_field(mut self, field: impl Into<String>, detail: impl Into<String>) -> Self {
        self.0.0.fields.push((field.into(), detail.into()));
        self
    }

    /// Adds a header to the response, such as `WWW-Authenticate`.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.0.headers.append(name, value);
        self
    }

    /// The status that the client gets.
    pub fn status(&self) -> StatusCode {
        self.0.0.status
    }

    /// The message that the client gets.
    pub fn message(&self) -> Option<&str> {
        self.0.0.message.as_deref()
    }

    /// Each field at fault, with what is wrong with it.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.0.fields.iter().map(|(field, detail)| (field.as_str(), detail.as_str()))
    }

    /// The private cause.
    pub fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.0.cause.as_deref()
    }

    /// The first cause of this type, at any depth.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        chain(self.cause()?).find_map(|cause| cause.downcast_ref())
    }

    pub(crate) fn fields_mut(&mut self) -> &mut [(String, String)] {
        &mut self.0.0.fields
    }

    pub(crate) fn details(&self) -> &Details {
        &self.0.0
    }

    /// Whether the error comes from a [`Cancelled`](crate::Cancelled).
    pub fn is_cancelled(&self) -> bool {
        self.cause().is_some_and(|cause| cancel_reason(cause).is_some())
    }

    /// Converts this into a boxed standard error. `?` converts it back, with its status and message.
    pub fn into_std(self) -> BoxError {
        self.0
    }

    /// An error with this status, and no message.
    pub fn from_status(status: StatusCode) -> Self {
        Self(Box::new(Standard(Details {
            status,
            message: None,
            fields: Vec::new(),
            headers: HeaderMap::new(),
            cause: None,
        })))
    }

    /// 503 with `Retry-After: 1`, for something that is at one of its limits.
    pub fn overloaded(message: &'static str) -> Self {
        Self::unavailable(message).with_header(RETRY_AFTER, HeaderValue::from_static("1"))
    }

    /// Gives an error from `Cancelled::BY_TOKEN` the status and message of `raised`, the reason of the request's
    /// signal. A bridged token does not carry the reason for which it was cancelled.
    pub(crate) fn with_reason_of(mut self, raised: Option<CancelReason>) -> Self {
        if self.status() == StatusCode::SERVICE_UNAVAILABLE
            && self.cause().and_then(|cause| cancel_reason(cause)) == Some(CancelReason::Token)
            && let Some(reason) = raised
        {
            let Details { status, message, .. } = Self::cancelled(reason).0.0;
            (self.0.0.status, self.0.0.message) = (status, message);
        }
        self
    }

    fn cancelled(reason: CancelReason) -> Self {
        match reason {
            CancelReason::DeadlineExceeded => {
                Self::new(StatusCode::GATEWAY_TIMEOUT, "The request ran past its deadline.")
            }
            CancelReason::Shutdown => Self::unavailable("The server is shutting down."),
            CancelReason::ClientDisconnected => {
                Self::unavailable("The client closed the connection.")
            }
            CancelReason::Token => Self::unavailable("An operation was cancelled."),
            CancelReason::RequestFailed => Self::from_status(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    // `source()` skips the error inside an `io::Error` or a transparent `Problem`, so look inside those first.
    let inside = |error: &'a (dyn StdError + 'static)| {
        let in_io = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        in_io.map(|inside| inside as _).or_else(|| problem::inside(error))
    };
    iter::successors(Some(error), move |&error| inside(error).or_else(|| error.source()))
}

fn cancel_reason(error: &(dyn StdError + 'static)) -> Option<CancelReason> {
    chain(error).find_map(|error| error.downcast_ref().copied())
}

impl<E: Into<BoxError> + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let mut error = Some(error);
        match (&mut error as &mut dyn Any).downcast_mut().and_then(Option::take) {
            Some(error) => from_anyhow(error),
            None => from_boxed(error.expect("only anyhow's error is taken").into()),
        }
    }
}

/// Converts an `anyhow::Error` specially, because boxing it the usual way hides the types of its error and its context
/// from `downcast`.
fn from_anyhow(error: anyhow::Error) -> Error {
    let known = problem::describe_context(&error);
    let cause = error.reallocate_into_boxed_dyn_error_without_backtrace();
    match known {
        Some(known) => known.with_cause(cause),
        None => from_boxed(cause),
    }
}

/// The response for one error in a chain of causes, if it is Lily's own, a `Problem`, a cancellation, or known to an
/// adapter.
fn recognize(error: &(dyn StdError + 'static)) -> Option<Error> {
    if let Some(Details { status, message, fields, headers, .. }) = error.downcast_ref() {
        let (message, fields, headers) = (message.clone(), fields.clone(), headers.clone());
        return Some(Error(Box::new(Standard(Details {
            status: *status,
            message,
            fields,
            headers,
            cause: None,
        }))));
    }
    let cancelled = || error.downcast_ref().copied().map(Error::cancelled);
    problem::describe(error).or_else(cancelled).or_else(|| adapter::response(error))
}

fn from_boxed(error: BoxError) -> Error {
    match error.downcast::<Standard>() {
        Ok(standard) => Error(standard),
        Err(cause) => {
            let known = chain(&*cause).find_map(recognize);
            known
                .unwrap_or_else(|| Error::from_status(StatusCode::INTERNAL_SERVER_ERROR))
                .with_cause(cause)
        }
    }
}

/// The message and the whole chain of causes: for logs, not for clients.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes: Vec<_> = self.cause().into_iter().flat_map(|cause| chain(cause)).collect();
        let message = self.message().map(str::to_owned);
        let mut parts: Vec<_> = message.into_iter().chain(adapter::log_texts(&causes)).collect();
        parts.retain(|part| !part.is_empty());
        parts.dedup();
        if parts.is_empty() { self.status().fmt(f) } else { f.write_str(&parts.join(": ")) }
    }
}

/// The same text as `Display`, because `main` prints its error this way.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Lets an error enum hold an `Error`, as `#[error(transparent)] Other(#[from] lily::Error)`. Its status and
/// message survive that.
impl Deref for Error {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The contents of an `Error`, as a standard error. `Error` cannot be one itself, because its blanket `From` would then
/// overlap `From<T> for T`.
///
/// An `#[error(transparent)]` wrapper hides this type but forwards `source()`, so `Details` is exposed as the source.
#[derive(Debug)]
struct Standard(Details);

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Standard {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => f.write_str(message),
            None => self.status.fmt(f),
        }
    }
}

impl StdError for Details {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
