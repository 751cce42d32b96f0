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

mod address;
mod app;
mod cancellation;
#[cfg(feature = "compression")]
mod compression;
mod container;
mod error;
mod extract;
#[cfg(feature = "files")]
mod files;
mod forward;
mod lifecycle;
mod load;
mod outbound;
mod pipeline;
mod probe;
#[cfg(feature = "rate-limit")]
mod rate_limit;
mod request;
mod response;
mod role;
mod server;
mod settings;
mod sync;
mod syntax;
mod telemetry;
mod text;
mod time;
#[cfg(feature = "tower")]
mod tower;
mod validation;
#[cfg(feature = "websocket")]
mod websocket;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
#[cfg(feature = "jwt")]
pub mod jwt;
#[cfg(feature = "mongodb")]
pub mod mongodb;
#[cfg(feature = "openapi")]
pub mod openapi;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod prelude;
#[cfg(feature = "redis")]
pub mod redis;
pub mod rules;
#[cfg(feature = "testing")]
pub mod testing;

pub use async_trait::async_trait;
pub use bytes::Bytes;
#[cfg(feature = "cookies")]
pub use cookie::{self, Cookie};
pub use futures_core::Stream;
#[cfg(feature = "headers")]
pub use headers;
#[cfg(feature = "testing")]
pub use lily_macros::test;
pub use lily_macros::{
    Problem, body_limit, config, controller, cors, delete, get, guard, head, main, middleware,
    on_disconnect, options, patch, post, put, route, service, skip_guard, timeout, validated,
};
pub use tokio_util::sync::CancellationToken;
pub use {garde, http, tokio, tracing};

pub use crate::app::{App, AppBuilder, StartError};
pub use crate::cancellation::{
    CancelReason, Cancelled, CleanupCancellation, ExecutionCancellation,
};
pub use crate::container::{
    BackgroundService, Container, ContainerBuilder, Job, Local, Locals, Scoped, ServiceTrait,
};
pub use crate::error::{BoxError, BuildError, Error, Location, Problem, Result};
pub use crate::extract::{
    ClientIp, Form, FromRequest, Json, LastEventId, Needs, OptionalFromRequest, Query, Service,
    Wrapper,
};
pub use crate::lifecycle::{CleanupCounts, ShutdownError, ShutdownReport};
pub use crate::pipeline::{
    AllowOrigin, Cors, Exchange, Guard, Middleware, Next, RouteInfo, TerminationContext,
    TerminationReason, TerminationState,
};
pub use crate::request::{BodyStream, Principal, Request, Tasks};
pub use crate::response::{
    Body, Created, Event, IntoResponse, Redirect, Response, Sse, SseClosed, SseSender, Streaming,
};
pub use crate::role::RequireRole;
pub use crate::settings::{
    LogFormat, LogSettings, OtlpSettings, RequestSettings, Secret, ServerSettings, Settings,
    ShutdownSettings, Tls,
};
pub use crate::validation::{parse_validated, validate};

#[cfg(feature = "compression")]
pub use crate::compression::Compression;
#[cfg(feature = "headers")]
pub use crate::extract::Header;
#[cfg(feature = "multipart")]
pub use crate::extract::{Multipart, Part};
#[cfg(feature = "files")]
pub use crate::files::{Download, Folder};
#[cfg(feature = "rate-limit")]
pub use crate::rate_limit::RateLimit;
#[cfg(all(feature = "rate-limit", feature = "redis"))]
pub use crate::rate_limit::SharedRateLimit;
#[cfg(feature = "otlp")]
pub use crate::telemetry::trace_headers;
#[cfg(feature = "tower")]
pub use crate::tower::{HttpService, Inner};
#[cfg(feature = "websocket")]
pub use crate::websocket::{Message, WebSocket, WebSocketUpgrade};
#[cfg(feature = "cookies")]
pub use crate::{
    extract::{PrivateCookies, SignedCookies},
    request::{CookieKey, Cookies, SecuredCookies},
};

/// An allocator that gives memory back to the system after a burst, which glibc's often does not. It is mimalloc.
///
/// ```standalone_crate
/// #[global_allocator]
/// static ALLOCATOR: lily::Allocator = lily::Allocator;
/// # fn main() {}
/// ```
#[cfg(feature = "mimalloc")]
pub use mimalloc::MiMalloc as Allocator;
