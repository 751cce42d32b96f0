//! Lily is a controller framework for HTTP services. Every request runs under one deadline with
//! cooperative cancellation, and shutdown cleans up in order and reports what it saw end.
//!
//! ```no_run
//! use lily::prelude::*;
//!
//! #[controller]
//! struct Hello;
//!
//! #[controller("/hello")]
//! impl Hello {
//!     #[get("/{name}")]
//!     async fn greet(&self, name: String) -> String {
//!         format!("Hello, {name}!")
//!     }
//! }
//!
//! #[lily::main]
//! async fn main() -> lily::Result<()> {
//!     let app = AppBuilder::new("127.0.0.1:8080").tls_disabled().build().await?;
//!     app.start().await?;
//!     Ok(())
//! }
//! ```
//!
//! Start with the macros [`controller`], [`service`], [`middleware`] and [`guard`], and with
//! [`AppBuilder`].

mod app;
mod cancellation;
mod container;
mod error;
mod extract;
mod lifecycle;
mod pipeline;
mod request;
mod response;
mod server;
mod settings;
mod sync;
mod time;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
pub mod prelude;
pub mod rules;
#[cfg(feature = "testing")]
pub mod testing;

pub use bytes::Bytes;
pub use futures_core::Stream;
#[cfg(feature = "testing")]
pub use lily_macros::test;
pub use lily_macros::{
    body_limit, config, controller, delete, get, guard, head, main, middleware, on_disconnect,
    options, patch, post, put, route, service, timeout,
};
pub use tokio_util::sync::CancellationToken;
pub use {http, tokio, tracing};

pub use crate::app::{App, AppBuilder, StartError};
pub use crate::cancellation::{
    CancelReason, Cancelled, CleanupCancellation, ExecutionCancellation,
};
pub use crate::container::{
    BackgroundService, Container, ContainerBuilder, Job, Local, Locals, Scoped, ServiceTrait,
};
pub use crate::error::{BoxError, BuildError, Error, Location, Result};
pub use crate::extract::{FromRequest, Json, LastEventId, Needs, Query, Service};
pub use crate::lifecycle::{CleanupCounts, ShutdownError, ShutdownReport};
pub use crate::pipeline::{
    Cors, Exchange, Guard, Middleware, Next, RouteInfo, TerminationContext, TerminationReason,
    TerminationState,
};
pub use crate::request::{BodyStream, Request, Tasks};
pub use crate::response::{
    Body, Created, Event, IntoResponse, Redirect, Response, Sse, SseClosed, SseSender, Streaming,
};
pub use crate::settings::{
    LogSettings, RequestSettings, ServerSettings, Settings, ShutdownSettings, Tls,
};
