//! Build time: from what the macros and the builder declared to a [`Pipeline`](crate::pipeline::Pipeline).
//!
//! The declarations are collected into a [`RouteTable`], which is checked and described. Only if the checks pass are
//! its controllers, guards and middleware constructed. A *policy* is a guard or a middleware.

mod check;
mod collect;
mod construct;
mod declaration;
#[cfg(feature = "openapi")]
mod describe;
mod guard_or_middleware;
mod inspection;
mod standalone;
mod table;

pub use declaration::{Action, Controller, Policies, Routes};
pub(crate) use declaration::{AppDeclaration, Mount, Side};
pub(crate) use guard_or_middleware::Policy;
pub use guard_or_middleware::{GuardValue, InjectedGuard, InjectedMiddleware, MiddlewareValue};
pub use inspection::{InspectedRoute, Inspection};
pub use standalone::RequestBuilder;
pub(crate) use table::RouteTable;
