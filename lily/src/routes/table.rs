//! An app's routes, each with all that it inherits, before anything is constructed.

use std::sync::{Arc, LazyLock, OnceLock};

use super::declaration::Describe;
use super::guard_or_middleware::GuardType;
use crate::container::{Consumer, Instance, Key, Link, Recipe};
use crate::error::{BuildError, Location};
use crate::pipeline::{Call, CorsPolicy, MountKind, OnDisconnect, RouteInfo, Router, Step};
use crate::runtime::supervision::contain;
use crate::web::response::Reshape;

#[derive(Default)]
pub(crate) struct RouteTable {
    pub(super) router: Router,
    /// In the order in which the router was given them.
    pub(super) routes: Vec<RouteEntry>,
    /// What stands before a request that matches no route.
    pub(super) unmatched: Chain,
    /// All of each, also those that no route is left with, in the order of their construction.
    pub(super) policies: Vec<Arc<PolicyEntry>>,
    pub(super) controllers: Vec<Arc<Injected>>,
    pub(super) cors: Vec<Arc<CorsPolicy>>,
    pub(super) reshape: Option<Reshape>,
}

pub(super) struct RouteEntry {
    pub(super) info: RouteInfo,
    pub(super) chain: Chain,
    pub(super) target: Target,
    /// What its extractors and guards take from the request.
    pub(super) needs: Vec<Link>,
    pub(super) body_limit: Option<u64>,
    pub(super) on_disconnect: Option<OnDisconnect>,
}

/// What a request passes on its way to a target.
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
    Handler(MountKind, (Instance, Call)),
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

    /// Evaluates the expression of one that is given as a value, the first time.
    pub(super) fn evaluate<'a>(
        &self,
        value: &'a LazyLock<Step, impl FnOnce() -> Step>,
    ) -> Result<&'a Step, BuildError> {
        contain(|| LazyLock::force(value)).map_err(|panic| {
            BuildError::at(self.location, format!("`{}` could not start: {panic}", self.key))
        })
    }
}

impl RouteTable {
    /// Everything here that needs services.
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
