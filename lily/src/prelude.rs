//! The names that most programs use: `use lily::prelude::*;`.

pub use std::sync::Arc;

pub use http::StatusCode;

#[cfg(feature = "compression")]
pub use crate::Compression;
#[cfg(feature = "etag")]
pub use crate::ETag;
#[cfg(feature = "headers")]
pub use crate::Header;
#[cfg(feature = "multipart")]
pub use crate::Multipart;
#[cfg(feature = "rate-limit")]
pub use crate::RateLimit;
pub use crate::{
    App, AppBuilder, BackgroundService, BodyStream, Bytes, CancelReason, CancellationToken,
    Cancelled, CleanupCancellation, ClientIp, Container, Cors, Created, Error, Event, Exchange,
    ExecutionCancellation, Form, Guard, Html, IntoResponse, Json, LastEventId, Local, Middleware,
    Next, Principal, Problem, Query, Redirect, Request, RequireRole, RequireUser, Response, Result,
    Scoped, Service, ServiceTrait, ShutdownReport, Sse, Status, Streaming, Tasks,
    TerminationContext, TerminationReason, Tls, WithHeaders, async_trait, body_limit, config,
    controller, cors, delete, get, guard, head, middleware, on_disconnect, options, patch, path_to,
    post, put, route, service, skip_guard, timeout, validated,
};
#[cfg(feature = "cookies")]
pub use crate::{Cookie, Cookies, PrivateCookies, SignedCookies};
#[cfg(feature = "files")]
pub use crate::{Download, Folder};
#[cfg(feature = "websocket")]
pub use crate::{Message, WebSocket, WebSocketUpgrade};
#[cfg(feature = "uploads")]
pub use crate::{MultipartForm, UploadedFile};
