//! The names that most programs use: `use lily::prelude::*;`.

pub use std::sync::Arc;

pub use http::StatusCode;

pub use crate::{
    App, AppBuilder, BackgroundService, BodyStream, Bytes, CancelReason, CancellationToken,
    Cancelled, CleanupCancellation, Container, Cors, Created, Error, Event, Exchange,
    ExecutionCancellation, Guard, IntoResponse, Json, LastEventId, Local, Middleware, Next, Query,
    Redirect, Request, Response, Result, Scoped, Service, ServiceTrait, ShutdownReport, Sse,
    Streaming, Tasks, TerminationContext, TerminationReason, Tls, body_limit, config, controller,
    delete, get, guard, head, middleware, on_disconnect, options, patch, post, put, route, service,
    timeout,
};
