use std::sync::Arc;

use super::Call;
use crate::container::Instance;
use crate::error::Result;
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
    /// What the list of routes calls it.
    fn name(&self) -> String;

    /// Which requests it gets.
    fn kind(&self) -> MountKind {
        MountKind::Service
    }

    /// Runs with the checks of `build()`, which fails with the error's text.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Answers one request. An error becomes the response.
    fn handle(&self, request: &mut Request) -> impl Future<Output = Result<Response>> + Send;
}

/// Which requests a [`Handler`] gets. The app's guards stand before it, unless the kind says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountKind {
    /// Every request under its prefix that no action takes.
    Service,
    /// Those whose path has no action for any method. Its deadline is `request.file_timeout`.
    Folder {
        /// It also gets a browser's navigation to a path that has actions only for other methods.
        has_fallback: bool,
    },
    /// GET and HEAD of exactly its path.
    Page {
        /// No guard stands before it.
        is_public: bool,
    },
    /// A public page that is served also under overload, is not observed, and runs on if its client leaves.
    HealthCheck,
}

impl MountKind {
    pub(crate) fn is_one_route(self) -> bool {
        matches!(self, Self::Page { .. } | Self::HealthCheck)
    }
}

/// Makes it look like a controller with one action.
pub(crate) fn erase_handler<H: Handler>(handler: H) -> (Instance, Call) {
    (Arc::new(handler), |handler, request| {
        Box::pin(
            handler.downcast_ref::<H>().expect("it is called with its own handler").handle(request),
        )
    })
}
