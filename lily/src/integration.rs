//! What an integration needs beyond an application's API. Lily's own use nothing else.
//!
//! Most of an integration is a `#[service(library)]` with a `#[config]` table. Its calls take an
//! [`ExecutionCancellation`](crate::ExecutionCancellation), and its [`ServiceTrait`](crate::ServiceTrait) gives it a
//! health check and a place in shutdown. The manual's page on integrations builds one from nothing.
//!
//! | To | Use |
//! |---|---|
//! | Give a foreign error its status and a safe text | [`ErrorAdapter`] |
//! | Run work that shutdown waits for | [`Tracker`] |
//! | Give a job or a message a deadline, and catch its panic | [`run_with_deadline`] |
//! | Commit between an action's return and its response | [`ServiceTrait::complete_scope`](crate::ServiceTrait::complete_scope) |
//! | Watch requests, or add a layer to the log | [`Observer`] |
//! | Answer under a path, without a controller | [`Handler`] |
//! | Speak a protocol on top of HTTP, as gRPC does | [`Conventions`], [`Trailers`] |
//! | Take a connection over | [`Protocol`] |
//! | Return a response that depends on the request | [`Body::deferred`](crate::Body::deferred), [`require_header`] |
//! | Count memory and files against the app's limits | [`Budget`] |
//! | Turn itself on by its settings alone | [`Plugin`] |
//! | Describe a guard, an extractor or a response | [`openapi::Operation`](crate::openapi::Operation) |
//! | Read time limits, and trust a server's certificate | `lily::client`, with the `client` feature |
//! | Report a database's spans and pool | `lily::database`, with the `database` feature |

pub use crate::app::Plugin;
pub use crate::container::Tracker;
pub use crate::error::ErrorAdapter;
pub use crate::pipeline::{
    Conventions, Disconnect, Handler, MountKind, Protocol, TIMEOUT_HEADER, Upgraded, switch_to,
};
pub use crate::runtime::cancellation::run_with_deadline;
pub use crate::runtime::load::{Budget, ClientBuffers, Reservation};
pub use crate::telemetry::{Delivered, Interest, LogLayer, Observer, Statistics};
pub use crate::web::response::{EncodedEvent, Trailers, require_header};

/// Links an [`ErrorAdapter`] or a [`Plugin`] into the program. It stands outside any function, and takes a constant.
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($constant:expr $(,)?) => {
        $crate::__private::submit! { $crate::__private::Extension { item: &$constant } }
    };
}

#[doc(inline)]
pub use __register as register;
