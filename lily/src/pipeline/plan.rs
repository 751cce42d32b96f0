//! An app's routes and policies, before any of them is constructed.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::cors::CorsPolicy;
use super::declare::{Call, Describe, OnDisconnect};
use super::policy::Traits;
use super::route::Step;
use super::{Cors, Policy, RouteInfo};
use crate::container::{Instance, Key, Link, Recipe, Store};
use crate::error::{BuildError, Location};
use crate::runtime::supervision::contain;
use crate::web::response::Reshape;

/// What the builder adds to the controllers' own routes and policies.
#[derive(Default)]
pub(crate) struct AppPolicies {
    pub(crate) guards: Vec<Policy>,
    pub(crate) middleware: Vec<Policy>,
    pub(crate) cors: Option<Cors>,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) reshape: Option<Reshape>,
}

/// A route that the builder adds.
pub(crate) struct Mount {
    pub(crate) prefix: &'static str,
    pub(crate) name: String,
    pub(crate) location: Location,
    pub(crate) kind: MountKind,
    /// Or what is wrong with it.
    pub(crate) target: Result<(Instance, Call), String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "most kinds belong to a feature")]
pub(crate) enum MountKind {
    /// Answers for every path under its prefix that no action takes.
    Service,
    /// The same, with the longer deadline, but it leaves a path alone if any method has an action for it.
    /// With a fallback it still answers a browser that navigates there.
    Folder { has_fallback: bool },
    /// One GET route.
    Page { is_public: bool },
    /// The same, with no guards, for a health probe.
    Probe,
}

impl MountKind {
    pub(super) fn is_one_route(self) -> bool {
        matches!(self, Self::Page { .. } | Self::Probe)
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) controllers: Vec<Recipe>,
    pub(super) policies: Vec<PlannedPolicy>,
    /// In the order of `policies`.
    pub(super) traits: Vec<Traits>,
    pub(super) cors: Vec<Arc<CorsPolicy>>,
    pub(super) infos: Vec<RouteInfo>,
    /// In the order of `infos`, and then the one for requests that match none.
    pub(super) routes: Vec<PlannedRoute>,
    pub(super) reshape: Option<Reshape>,
}

#[derive(Default)]
pub(super) struct PlannedRoute {
    pub(super) cors: Option<Arc<CorsPolicy>>,
    /// Indexes into the plan's policies, outermost first.
    pub(super) steps: Vec<usize>,
    pub(super) target: Target,
    pub(super) needs: Vec<Link>,
    pub(super) body_limit: Option<u64>,
    pub(super) on_disconnect: Option<OnDisconnect>,
}

#[derive(Default)]
pub(super) enum Target {
    /// Lily answers by itself.
    #[default]
    None,
    Action {
        controller: usize,
        call: Call,
        #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
        describe: Describe,
    },
    Mount {
        target: (Instance, Call),
        kind: MountKind,
    },
}

pub(super) enum PlannedPolicy {
    Injected(Recipe, fn(Instance) -> Step),
    Value(Value),
}

impl PlannedPolicy {
    pub(super) fn key(&self) -> Key {
        match self {
            Self::Injected(recipe, _) => recipe.component.key,
            Self::Value(value) => value.key,
        }
    }

    pub(super) fn recipe(&self) -> Option<&Recipe> {
        match self {
            Self::Injected(recipe, _) => Some(recipe),
            Self::Value(..) => None,
        }
    }

    /// A type that is both a guard and a middleware is found in `made` the second time.
    pub(super) async fn construct(
        self,
        store: &Arc<Store>,
        made: &mut HashMap<Key, Instance>,
    ) -> Result<Step, BuildError> {
        match self {
            Self::Injected(recipe, step) => {
                Ok(step(Arc::clone(match made.entry(recipe.component.key) {
                    Entry::Occupied(made) => made.into_mut(),
                    Entry::Vacant(place) => place.insert(store.start_consumer(&recipe).await?),
                })))
            }
            Self::Value(mut value) => value.step().cloned(),
        }
    }
}

/// A policy that is given as an expression.
pub(super) struct Value {
    pub(super) key: Key,
    pub(super) location: Location,
    pub(super) step: LazyCell<Step, Box<dyn FnOnce() -> Step + Send>>,
}

impl Value {
    /// Evaluates the expression, the first time.
    pub(super) fn step(&mut self) -> Result<&Step, BuildError> {
        let Self { key, location, step } = self;
        contain(|| LazyCell::force(step))
            .map_err(|panic| BuildError::at(*location, format!("`{key}` could not start: {panic}")))
    }
}
