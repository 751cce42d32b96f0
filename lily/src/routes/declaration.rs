//! What `#[controller]` and the builder say about routes, before anything is inherited or checked.

use std::time::Duration;

use super::Policy;
use crate::container::{Component, Instance, Key};
use crate::error::{Location, Result};
use crate::openapi::{ErrorSchema, Operation};
use crate::pipeline::{Call, Conventions, Cors, Handler, MountKind, OnDisconnect, erase_handler};
use crate::web::extract::Needs;
use crate::web::response::Reshape;

/// Adds to a route's part of the OpenAPI document.
pub(super) type Describe = fn(&mut Operation<'_>);

/// What the builder adds to the controllers' own routes, guards and middleware.
#[derive(Default)]
pub(crate) struct AppDeclaration {
    pub(crate) prefix: Option<(String, Location)>,
    pub(crate) guards: Vec<Policy>,
    pub(crate) middleware: Vec<Policy>,
    pub(crate) cors: Option<Cors>,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) reshape: Option<Reshape>,
    pub(crate) error_schema: Option<ErrorSchema>,
    /// The group whose controllers the admin listener serves.
    pub(crate) admin_group: Option<(String, Location)>,
    /// The controllers to build, if not all.
    pub(crate) only: Vec<(Key, Location)>,
}

/// A [`Handler`] at its path.
pub(crate) struct Mount {
    pub(super) path: &'static str,
    pub(super) name: String,
    pub(super) location: Location,
    pub(super) kind: MountKind,
    pub(super) side: Side,
    pub(super) timeout: Option<Duration>,
    pub(super) conventions: Option<&'static dyn Conventions>,
    pub(super) declare: fn(&mut Needs),
    /// The type-erased handler, or the error of its `Handler::check`.
    pub(super) handler: Result<(Instance, Call)>,
}

/// Which listener serves a handler.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Main,
    Admin,
    AdminIfAny,
}

impl Mount {
    pub(crate) fn on(self, side: Side) -> Self {
        Self { side, ..self }
    }

    pub(crate) fn new<H: Handler>(path: &'static str, location: Location, handler: H) -> Self {
        let (name, kind) = (handler.name(), handler.kind());
        Self {
            path,
            name,
            location,
            kind,
            side: Side::Main,
            timeout: handler.timeout(),
            conventions: handler.conventions(),
            declare: H::declare,
            handler: handler.check().map(|()| erase_handler(handler)),
        }
    }
}

/// One `#[controller]` impl with routes, as linked into the program.
pub struct Routes(pub fn() -> Controller);

inventory::collect!(Routes);

/// A controller with its actions.
pub struct Controller {
    /// The controller's constructor.
    pub component: Component,
    /// The group that the impl names.
    pub group: Option<&'static str>,
    /// The attributes on the impl, which its actions inherit.
    pub policies: Policies,
    /// In the order of the source.
    pub actions: Vec<Action>,
}

/// One method with a route attribute.
pub struct Action {
    pub(super) name: &'static str,
    pub(super) method: &'static str,
    pub(super) path: &'static str,
    pub(super) location: Location,
    pub(super) policies: Policies,
    pub(super) needs: Needs,
    pub(super) call: Call,
    pub(super) is_file: bool,
    pub(super) describe: Describe,
}

impl Action {
    /// Describes an action. The macro has already checked `path`, and prefixed it with the controller's path.
    pub fn new(
        name: &'static str,
        method: &'static str,
        path: &'static str,
        location: Location,
        policies: Policies,
        call: Call,
    ) -> Self {
        let needs = Needs::at(location);
        Self {
            name,
            method,
            path,
            location,
            policies,
            needs,
            call,
            is_file: false,
            describe: |_| {},
        }
    }

    /// Sets the function that describes the action in the OpenAPI document.
    pub fn describes(&mut self, describe: Describe) {
        self.describe = describe;
    }

    /// Declares whether the action returns a file, which makes `request.file_timeout` its default timeout.
    pub fn returns_file(&mut self, is_file: bool) {
        self.is_file = is_file;
    }

    /// Declares an argument.
    pub fn extracts(&mut self, location: Location, declare: fn(&mut Needs)) {
        self.needs.location = location;
        declare(&mut self.needs);
    }
}

/// The guards, middleware and limits that the attributes of one impl or action declare.
#[derive(Default)]
pub struct Policies {
    /// Outermost first.
    pub guards: Vec<Policy>,
    /// From `#[skip_guard]`.
    pub skipped_guards: Vec<(Key, Location)>,
    /// Outermost first.
    pub middleware: Vec<Policy>,
    /// From `#[cors]`.
    pub cors: Option<Cors>,
    /// From `#[timeout]`.
    pub timeout: Option<Duration>,
    /// From `#[body_limit]`.
    pub body_limit: Option<u64>,
    /// From `#[on_disconnect]`.
    pub on_disconnect: Option<OnDisconnect>,
}
