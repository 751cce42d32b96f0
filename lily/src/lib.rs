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
mod container;
mod error;
mod integrations;
mod outbound;
mod parse;
mod pipeline;
mod runtime;
mod server;
mod settings;
mod support;
mod telemetry;
mod web;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
#[cfg(feature = "openapi")]
pub mod openapi;
pub mod prelude;
pub mod rules;

#[cfg(feature = "jwt")]
pub use crate::integrations::jwt;
#[cfg(feature = "mongodb")]
pub use crate::integrations::mongodb;
#[cfg(feature = "postgres")]
pub use crate::integrations::postgres;
#[cfg(feature = "redis")]
pub use crate::integrations::redis;
#[cfg(feature = "testing")]
pub use crate::integrations::testing;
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
pub use crate::container::{
    BackgroundService, Container, ContainerBuilder, Job, Local, Locals, Scoped, ServiceTrait,
};
pub use crate::error::{
    BoxError, BuildError, CancelReason, Cancelled, Error, Location, Problem, Result,
};
pub use crate::parse::validation::{parse_validated, validate};
pub use crate::pipeline::RequireRole;
pub use crate::pipeline::{
    AllowOrigin, Cors, Exchange, Guard, Middleware, Next, RouteInfo, TerminationContext,
    TerminationReason, TerminationState,
};
pub use crate::runtime::cancellation::{CleanupCancellation, ExecutionCancellation};
pub use crate::runtime::supervision::{CleanupCounts, ShutdownError, ShutdownReport};
pub use crate::settings::{
    LogFormat, LogSettings, OtlpSettings, RequestSettings, Secret, ServerSettings, Settings,
    ShutdownSettings, Tls,
};
pub use crate::web::extract::{
    ClientIp, Form, FromRequest, Json, LastEventId, Needs, OptionalFromRequest, Query, Service,
    Wrapper,
};
pub use crate::web::request::{BodyStream, Principal, Request, Tasks};
pub use crate::web::response::{
    Body, Created, Event, IntoResponse, Redirect, Response, Sse, SseClosed, SseSender, Streaming,
};

#[cfg(feature = "compression")]
pub use crate::integrations::compression::Compression;
#[cfg(feature = "files")]
pub use crate::integrations::files::{Download, Folder};
#[cfg(feature = "rate-limit")]
pub use crate::integrations::rate_limit::RateLimit;
#[cfg(all(feature = "rate-limit", feature = "redis"))]
pub use crate::integrations::rate_limit::SharedRateLimit;
#[cfg(feature = "tower")]
pub use crate::integrations::tower::{HttpService, Inner};
#[cfg(feature = "websocket")]
pub use crate::integrations::websocket::{Message, WebSocket, WebSocketUpgrade};
#[cfg(feature = "otlp")]
pub use crate::telemetry::trace_headers;
#[cfg(feature = "headers")]
pub use crate::web::extract::Header;
#[cfg(feature = "multipart")]
pub use crate::web::extract::{Multipart, Part};
#[cfg(feature = "cookies")]
pub use crate::{
    web::extract::{PrivateCookies, SignedCookies},
    web::request::{CookieKey, Cookies, SecuredCookies},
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
