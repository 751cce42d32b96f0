//! The `Handler` trait, for code that is mounted at a path and answers requests without a controller.

use std::sync::Arc;
use std::time::Duration;

use super::{Call, Conventions};
use crate::container::Instance;
use crate::error::Result;
use crate::web::extract::Needs;
use crate::web::request::Request;
use crate::web::response::Response;

/// Answers requests in place of a controller. See [`AppBuilder::handler`](crate::AppBuilder::handler).
///
/// It runs behind the app's middleware, within the request's deadline.
///
/// ```
/// use lily::integration::Handler;
/// use lily::prelude::*;
///
/// struct Moved;
///
/// impl Handler for Moved {
///     fn name(&self) -> String {
///         "the old blog".to_owned()
///     }
///
///     async fn handle(&self, request: &mut Request) -> Result<Response> {
///         Redirect::permanent(format!("/news{}", request.path_below_mount())).into_response()
///     }
/// }
///
/// let builder = AppBuilder::from_config().handler("/blog", Moved);
/// ```
pub trait Handler: Send + Sync + 'static {
    /// The handler's name in the list of routes.
    fn name(&self) -> String;

    /// Which requests the handler gets.
    fn kind(&self) -> MountKind {
        MountKind::Service
    }

    /// The timeout of its requests, in place of the app's.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// The rules of the protocol that it speaks on top of HTTP, if any.
    fn conventions(&self) -> Option<&'static dyn Conventions> {
        None
    }

    /// Validates the handler's configuration.
    ///
    /// # Errors
    ///
    /// An error makes `build()` fail with the error's text.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Declares the services that `handle` takes, as an extractor does: with `Service::<T>::declare(needs)` here, and
    /// `Service::<T>::from_request(request)` there.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Answers one request.
    ///
    /// # Errors
    ///
    /// An error becomes the response.
    fn handle(&self, request: &mut Request) -> impl Future<Output = Result<Response>> + Send;
}

/// Which requests a [`Handler`] gets. The app's guards run before the handler, unless the kind says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountKind {
    /// Every request under the prefix that matches no action.
    Service,
    /// The requests under the prefix whose path has no action for any method. The timeout is `request.file_timeout`.
    Folder {
        /// The handler also gets a browser's navigation (a GET or HEAD that accepts `text/html`) to a path that has
        /// actions only for other methods.
        has_fallback: bool,
        /// No guard runs before the handler.
        is_public: bool,
    },
    /// GET and HEAD requests for exactly the mounted path.
    Page {
        /// No guard runs before the handler.
        is_public: bool,
    },
    /// A public page that is served even under overload, is hidden from observers, and is not cancelled when its client
    /// disconnects.
    HealthCheck,
}

impl MountKind {
    pub(crate) fn is_public(self) -> bool {
        match self {
            Self::Service => false,
            Self::Folder { is_public, .. } | Self::Page { is_public } => is_public,
            Self::HealthCheck => true,
        }
    }

    pub(crate) fn is_one_route(self) -> bool {
        matches!(self, Self::Page { .. } | Self::HealthCheck)
    }
}

/// Erases the handler's type, so that a route can call it like a controller with one action.
pub(crate) fn erase_handler<H: Handler>(handler: H) -> (Instance, Call) {
    (Arc::new(handler), |handler, request| {
        Box::pin(
            handler.downcast_ref::<H>().expect("it is called with its own handler").handle(request),
        )
    })
}
