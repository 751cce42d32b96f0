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

// Integrations name this crate as any other crate does.
extern crate self as lily;

mod app;
mod container;
mod error;
mod integrations;
mod parse;
mod pipeline;
mod routes;
mod runtime;
mod server;
mod settings;
mod shortcuts;
mod support;
mod telemetry;
mod web;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
pub mod integration;
pub mod openapi;
pub mod prelude;
pub mod rules;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use futures_core::Stream;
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
pub use crate::pipeline::{
    AllowOrigin, Cors, Exchange, Guard, Middleware, Next, RequireRole, RouteInfo,
    TerminationContext, TerminationReason, TerminationState,
};
pub use crate::routes::RequestBuilder;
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

/// Re-exports items behind their features, and puts a badge with those before each item's docs. rustdoc's own badges
/// need a nightly compiler.
macro_rules! behind_features {
    ($($($feature:literal),+ => $item:item)*) => {$(
        #[cfg(all($(feature = $feature),+))]
        $(#[doc = concat!("<span class=\"stab portability\" title=\"Needs this feature\"><code>", $feature, "</code></span>")])+
        $item
    )*};
}

behind_features! {
    "client" => pub use crate::integrations::client;
    "compression" => pub use crate::integrations::compression::Compression;
    "cookies" => pub use cookie::{self, Cookie};
    "cookies" => pub use crate::web::extract::{PrivateCookies, SignedCookies};
    "cookies" => pub use crate::web::request::{CookieKey, Cookies, SecuredCookies};
    "database" => pub use crate::integrations::database;
    "files" => pub use crate::integrations::files::{Download, Folder};
    "headers" => pub use headers;
    "headers" => pub use crate::web::extract::Header;
    "jwt" => pub use crate::integrations::jwt;
    "mongodb" => pub use crate::integrations::mongodb;
    "multipart" => pub use crate::web::extract::{Multipart, Part};
    "otlp" => pub use crate::integrations::otlp::trace_headers;
    "postgres" => pub use crate::integrations::postgres;
    "rate-limit" => pub use crate::integrations::rate_limit::RateLimit;
    "rate-limit", "redis" => pub use crate::integrations::rate_limit::SharedRateLimit;
    "redis" => pub use crate::integrations::redis;
    "testing" => pub use crate::integrations::testing;
    "testing" => pub use lily_macros::test;
    "tower" => pub use crate::integrations::tower::{HttpService, Inner};
    "websocket" => pub use crate::integrations::websocket::{Message, WebSocket, WebSocketUpgrade};
}

/// An allocator that gives memory back to the system after a burst, which glibc's often does not. It is mimalloc.
///
/// ```standalone_crate
/// #[global_allocator]
/// static ALLOCATOR: lily::Allocator = lily::Allocator;
/// # fn main() {}
/// ```
#[cfg(feature = "mimalloc")]
pub use mimalloc::MiMalloc as Allocator;
