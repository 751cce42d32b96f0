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
//! Nothing registers a controller: [`AppBuilder::build`] finds all that are linked into the program. A mistake in a route
//! is a compile error. A mistake in the wiring fails `build()`, before anything is constructed.
//!
//! This page is a tour. The manual, in the repository's `docs` folder, has a tutorial and a page on each topic.
//!
//! # Actions
//!
//! A [`controller`]'s methods with a route are its *actions*. A path parameter goes to the argument of the same name.
//! Every other argument is an *extractor*, such as [`Json`], [`Query`], [`Form`] or your own [`FromRequest`]. An action
//! returns anything that implements [`IntoResponse`].
//!
//! ```
//! # use lily::prelude::*;
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Note {
//!     text: String,
//! }
//!
//! #[controller]
//! struct Notes;
//!
//! #[controller("/users/{user}/notes")]
//! impl Notes {
//!     #[post("/")]
//!     async fn add(&self, user: u64, Json(note): Json<Note>) -> Created<Note> {
//!         Created::new(format!("/users/{user}/notes/1"), note)
//!     }
//! }
//! ```
//!
//! A type marked [`validated`] checks its rules as it is read, and a request that breaks them gets each fault by its
//! field's name.
//!
//! # Errors
//!
//! `?` turns any error into an [`Error`]. The client gets a bare 500, and the cause goes to the log. An error that derives
//! [`Problem`](macro@Problem) has a status and a text for the client, and so do those from [`Error::not_found`] and its
//! kin. Each is sent as `application/problem+json`.
//!
//! ```
//! # use lily::prelude::*;
//! #[derive(Debug, thiserror::Error, Problem)]
//! #[error("Only {0} are in stock.")]
//! #[problem(status = 409)]
//! struct OutOfStock(u32);
//!
//! assert_eq!(Error::from(OutOfStock(2)).status(), 409);
//! ```
//!
//! # Services and settings
//!
//! The fields of a controller or a [`service`] are injected. A service is a singleton unless it is `scoped`, with one
//! instance for each request, or `transient`. An action reaches any of them as a [`Service`]. A [`config`] table comes
//! from `lily.toml` and the environment, as Lily's own [`Settings`] do.
//!
//! ```
//! # use lily::prelude::*;
//! #[config("tax")]
//! #[derive(serde::Deserialize)]
//! struct TaxConfig {
//!     percent: u64,
//! }
//!
//! trait Pricing: Send + Sync {
//!     fn gross(&self, cents: u64) -> u64;
//! }
//!
//! #[service(provides = dyn Pricing)]
//! struct FlatTax {
//!     config: Arc<TaxConfig>,
//! }
//!
//! impl Pricing for FlatTax {
//!     fn gross(&self, cents: u64) -> u64 {
//!         cents + cents * self.config.percent / 100
//!     }
//! }
//!
//! #[service(scoped)]
//! struct Basket {
//!     pricing: Arc<dyn Pricing>,
//! }
//! ```
//!
//! [`ServiceTrait`] gives a service a start, a health check and a disposal.
//!
//! # Guards and middleware
//!
//! A [`Guard`] lets a request through or refuses it, and can leave a [`Local`] for the action. A [`Middleware`] wraps what
//! comes after it. Both stand on the app, on a controller or on an action.
//!
//! ```
//! # use lily::prelude::*;
//! # fn find_session(_: &Request) -> Option<User> { None }
//! struct User(String);
//!
//! #[guard(sets = User)]
//! struct SignedIn;
//!
//! impl Guard for SignedIn {
//!     async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
//!         let user = find_session(request).ok_or(Error::unauthorized("Sign in first."))?;
//!         request.local_mut().insert(user);
//!         Ok(())
//!     }
//! }
//!
//! #[controller]
//! struct Profile;
//!
//! #[controller("/profile")]
//! #[guard(SignedIn)]
//! impl Profile {
//!     #[get("/")]
//!     async fn name(&self, user: Local<User>) -> String {
//!         user.0.clone()
//!     }
//! }
//! ```
//!
//! # Cancellation
//!
//! A request's *signal*, its [`ExecutionCancellation`], fires at its deadline, at shutdown, and for a safe method when its
//! client leaves. The action then has a short *cooperation window* in which to stop by itself, and is dropped after it.
//! Either way Lily waits for the request's [`Tasks`], runs its middleware's termination hooks, and disposes its services.
//!
//! ```
//! # use lily::prelude::*;
//! # async fn add_up() -> u64 { 0 }
//! #[controller]
//! struct Reports;
//!
//! #[controller("/reports")]
//! impl Reports {
//!     #[get("/total")]
//!     #[timeout("5s")]
//!     async fn total(&self, cancellation: ExecutionCancellation) -> Result<Json<u64>> {
//!         // After five seconds `run` fails, and the client gets 504.
//!         Ok(Json(cancellation.run(add_up()).await?))
//!     }
//! }
//! ```
//!
//! # Shutdown
//!
//! At Ctrl-C, SIGTERM or [`App::close`], the app lets its requests finish, cancels those that are left, stops each
//! [`BackgroundService`], and disposes every service before the ones that it depends on. All of that shares one timeout.
//! The [`ShutdownReport`] counts what ended how, and a [`ShutdownError`] names what did not end.
//!
//! # Beyond the core
//!
//! Each optional item has a badge with the Cargo feature that it needs.
//!
//! | For | Features |
//! |---|---|
//! | Testing an app in memory, on a paused clock | `testing` |
//! | More of HTTP | `compression`, `cookies`, `etag`, `files`, `headers`, `hub`, `multipart`, `tower`, `uploads`, `websocket`, or `full` for all |
//! | Databases that obey cancellation | `sqlx-postgres`, `sqlx-mysql`, `sqlx-sqlite`, `postgres`, `mongodb`, `redis` |
//! | Calls to other services | `upstream` |
//! | Scheduled jobs | `schedule` |
//! | Sign-in and rate limits | `jwt`, `rate-limit` |
//! | An [OpenAPI](openapi) document, traces and metrics | `openapi`, `openapi-ui`, `otlp`, `prometheus` |
//! | An [integration] of your own | None, or `client` and `database` |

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
    on_disconnect, options, patch, path_to, post, put, route, service, skip_guard, timeout,
    validated,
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
    AllowOrigin, Cors, Exchange, Guard, Middleware, Next, RequireRole, RequireUser, RouteInfo,
    TerminationContext, TerminationReason, TerminationState,
};
pub use crate::routes::{InspectedRoute, Inspection, RequestBuilder};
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
    Body, Created, Event, Html, IntoResponse, Redirect, Response, Sse, SseClosed, SseSender,
    Status, Streaming, WithHeaders,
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
    "etag" => pub use crate::integrations::etag::ETag;
    "files" => pub use crate::integrations::files::{Download, Folder};
    "headers" => pub use headers;
    "headers" => pub use crate::web::extract::Header;
    "hub" => pub use crate::integrations::hub;
    "jwt" => pub use crate::integrations::jwt;
    "metrics" => pub use crate::integrations::metrics;
    "mongodb" => pub use crate::integrations::mongodb;
    "multipart" => pub use crate::web::extract::{Multipart, Part};
    "otlp" => pub use crate::integrations::otlp::trace_headers;
    "postgres" => pub use crate::integrations::postgres;
    "rate-limit" => pub use crate::integrations::rate_limit::RateLimit;
    "rate-limit", "redis" => pub use crate::integrations::rate_limit::SharedRateLimit;
    "redis" => pub use crate::integrations::redis;
    "schedule" => pub use crate::integrations::schedule;
    "sqlx" => pub use crate::integrations::sqlx;
    "testing" => pub use crate::integrations::testing;
    "testing" => pub use lily_macros::test;
    "tower" => pub use crate::integrations::tower::{HttpService, Inner, Mounted};
    "uploads" => pub use crate::integrations::uploads::{MultipartForm, UploadedFile};
    "upstream" => pub use crate::integrations::upstream;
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
