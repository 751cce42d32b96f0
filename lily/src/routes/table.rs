//! An app's routes, each with all that it inherits, before anything is constructed.

use std::sync::{Arc, LazyLock, OnceLock};

use super::declaration::Describe;
use super::guard_or_middleware::GuardType;
use crate::container::{Consumer, Instance, Key, Link, Recipe};
use crate::error::Location;
use crate::openapi::ErrorSchema;
use crate::pipeline::{
    AnyGuard, Call, Conventions, CorsPolicy, MountKind, OnDisconnect, RouteInfo, Router, Step,
};
use crate::runtime::supervision::catch_panic;
use crate::web::response::Reshape;
use crate::web::template::Prefix;

#[derive(Default)]
pub(crate) struct RouteTable {
    pub(super) prefix: Prefix,
    pub(super) router: Router,
    /// `None` if the app has no admin listener.
    pub(super) admin_router: Option<Router>,
    /// In the order in which their routers were given them.
    pub(super) routes: Vec<RouteEntry>,
    /// The app's CORS policy and middleware, which also run for a request that matches no route.
    pub(super) unmatched: Chain,
    /// Every guard and middleware in order of construction, including those that no route ends up with. The next two
    /// fields list every controller and CORS policy likewise.
    pub(super) policies: Vec<Arc<PolicyEntry>>,
    pub(super) controllers: Vec<Arc<Injected>>,
    pub(super) cors: Vec<Arc<CorsPolicy>>,
    pub(super) reshape: Option<Reshape>,
    #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
    pub(super) error_schema: Option<ErrorSchema>,
}

pub(super) struct RouteEntry {
    pub(super) info: RouteInfo,
    pub(super) chain: Chain,
    pub(super) target: Target,
    /// The services and locals that the route's extractors and guards take from the request.
    pub(super) needs: Vec<Link>,
    /// See `Needs::users`.
    pub(super) users: Vec<(Key, bool)>,
    pub(super) is_admin: bool,
    pub(super) body_limit: Option<u64>,
    pub(super) on_disconnect: Option<OnDisconnect>,
}

/// The CORS policy, guards and middleware that run before a route's target.
#[derive(Default)]
pub(super) struct Chain {
    pub(super) cors: Option<Arc<CorsPolicy>>,
    /// Outermost first.
    pub(super) policies: Vec<Arc<PolicyEntry>>,
}

pub(super) enum Target {
    Action {
        controller: Arc<Injected>,
        call: Call,
        #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
        describe: Describe,
    },
    Handler {
        kind: MountKind,
        conventions: Option<&'static dyn Conventions>,
        handler: (Instance, Call),
    },
}

/// A controller, a guard or a middleware that is constructed once, however many routes have it.
pub(super) struct Injected {
    pub(super) recipe: Recipe,
    pub(super) instance: OnceLock<Instance>,
}

pub(super) struct PolicyEntry {
    pub(super) key: Key,
    pub(super) location: Location,
    /// `None` for a middleware.
    pub(super) guard: Option<GuardType>,
    pub(super) maker: Maker,
}

pub(super) enum Maker {
    Injected(Arc<Injected>, fn(Instance) -> Step),
    Value(LazyLock<Step, Box<dyn FnOnce() -> Step + Send>>),
}

impl PolicyEntry {
    pub(super) fn recipe(&self) -> Option<&Recipe> {
        match &self.maker {
            Maker::Injected(injected, _) => Some(&injected.recipe),
            Maker::Value(_) => None,
        }
    }

    /// The guard, if it was given as a value and its expression did not panic.
    pub(super) fn guard_value(&self) -> Option<&dyn AnyGuard> {
        let Maker::Value(value) = &self.maker else { return None };
        if let Step::Guard(guard) = LazyLock::get(value)? { Some(&**guard) } else { None }
    }

    /// Returns a guard or middleware that was given as a value, evaluating its expression on the first call. A panic
    /// becomes the message for the build's error.
    pub(super) fn evaluate<'a>(
        &self,
        value: &'a LazyLock<Step, impl FnOnce() -> Step>,
    ) -> Result<&'a Step, String> {
        catch_panic(|| LazyLock::force(value))
            .map_err(|panic| format!("`{}` could not start: {panic}", self.key))
    }
}

impl RouteTable {
    /// The controllers, guards, middleware, CORS policies and actions, for the container to check their dependencies.
    pub(crate) fn consumers(&self) -> Vec<Consumer<'_>> {
        let controllers = self.controllers.iter().map(|controller| &controller.recipe);
        let recipes = controllers.chain(self.policies.iter().filter_map(|policy| policy.recipe()));
        let long_lived =
            recipes.map(|recipe| (recipe.component.key.to_string(), &recipe.links[..], false));
        let cors = self.cors.iter().map(|cors| ("Cors".to_owned(), cors.links(), false));
        let actions =
            self.routes.iter().map(|route| (route.info.action.clone(), &route.needs[..], true));
        let all = long_lived.chain(cors).chain(actions);
        all.map(|(name, links, has_scope)| Consumer { name, links, has_scope }).collect()
    }
}
