//! Collects what the macros and the builder declared, and checks it. Nothing is constructed here.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::cors::CorsPolicy;
use super::declare::{Call, OnDisconnect, Source};
use super::route::Step;
use super::termination::MOST_STEPS;
use super::{Controller, Cors, Policy, RouteInfo, Routes};
use crate::container::{Instance, Key, Link, Recipe, Role, Store, registered};
use crate::error::{BuildError, Location, Mistakes};
use crate::lifecycle::contain;
use crate::response::Reshape;
use crate::settings::Settings;
use crate::time::FOREVER;

/// What the builder adds to the controllers' own routes and policies.
#[derive(Default)]
pub(crate) struct AppPolicies {
    pub(crate) guards: Vec<Policy>,
    pub(crate) middleware: Vec<Policy>,
    pub(crate) cors: Option<Cors>,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) reshape: Option<Reshape>,
}

/// Something that answers for every path under a prefix that no action takes.
pub(crate) struct Mount {
    pub(crate) prefix: &'static str,
    pub(crate) name: String,
    pub(crate) location: Location,
    /// A folder gets the longer deadline, and leaves a path alone if any method has an action for it.
    pub(crate) is_folder: bool,
    /// Or what is wrong with it.
    pub(crate) target: Result<(Instance, Call), String>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) controllers: Vec<Recipe>,
    pub(super) policies: Vec<PlannedPolicy>,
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
    },
    Mount {
        target: (Instance, Call),
        is_folder: bool,
    },
}

pub(super) enum PlannedPolicy {
    Injected(Recipe, fn(Instance) -> Step),
    Value(Key, Location, Box<dyn FnOnce() -> Step + Send>),
}

impl PlannedPolicy {
    fn key(&self) -> Key {
        match self {
            Self::Injected(recipe, _) => recipe.component.key,
            Self::Value(key, ..) => *key,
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
            Self::Value(key, location, make) => contain(make).map_err(|panic| {
                BuildError::at(location, format!("`{key}` could not start: {panic}"))
            }),
        }
    }
}

struct Planner<'a> {
    store: &'a Store,
    group: Option<&'a str>,
    settings: &'a Settings,
    mistakes: &'a mut Mistakes,
    plan: Plan,
    /// Where each injected policy is in the plan, by its type and whether it is a guard.
    injected: HashMap<(Key, bool), usize>,
    /// The app's middleware and then its guards, which every route starts with.
    app_steps: Vec<usize>,
    app_cors: Option<Arc<CorsPolicy>>,
}

impl Plan {
    pub(super) fn new(
        store: &Store,
        group: Option<&str>,
        app: AppPolicies,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Self {
        let plan = Self { reshape: app.reshape, ..Self::default() };
        let mut planner = Planner {
            store,
            group,
            settings,
            mistakes,
            plan,
            injected: HashMap::new(),
            app_steps: Vec::new(),
            app_cors: None,
        };
        let middleware = planner.add_policies(app.middleware, false);
        planner.app_steps = [middleware.clone(), planner.add_policies(app.guards, true)].concat();
        planner.app_cors = planner.add_cors(app.cors);

        let mut controllers: Vec<_> =
            inventory::iter::<Routes>().map(|routes| routes.0()).collect();
        controllers.retain(|controller| controller.group.or(controller.component.group) == group);
        controllers.sort_by_cached_key(|c| (c.component.location, c.component.key.to_string()));
        if controllers.iter().all(|controller| controller.actions.is_empty())
            && app.mounts.is_empty()
        {
            planner.mistakes.add(
                "the app has nothing to serve: no action was found\n\
                 controllers with a `group` are built only by `.group(..)`, and those in another crate \
                 are linked only if the program names that crate: add `use that_crate as _;`",
            );
        }
        controllers.into_iter().for_each(|controller| planner.add_controller(controller));
        app.mounts.into_iter().for_each(|mount| planner.add_mount(mount));
        planner.check_policies();
        planner.plan.routes.push(PlannedRoute {
            cors: planner.app_cors,
            steps: middleware,
            ..PlannedRoute::default()
        });
        planner.plan
    }
}

impl Planner<'_> {
    fn add_policies(&mut self, policies: Vec<Policy>, are_guards: bool) -> Vec<usize> {
        policies.into_iter().map(|policy| self.add_policy(policy, are_guards)).collect()
    }

    fn add_policy(&mut self, Policy { key, location, source }: Policy, is_guard: bool) -> usize {
        let next = self.plan.policies.len();
        let planned = match source {
            Source::Value(make) => PlannedPolicy::Value(key, location, make),
            Source::Injected { component, step } => {
                let index = *self.injected.entry((key, is_guard)).or_insert(next);
                if index != next {
                    return index;
                }
                let component = component();
                if component.role != Role::Policy {
                    let fix = "mark it `#[guard]` or `#[middleware]`, and keep what needs disposal in a service";
                    self.mistakes.add_at(
                        location,
                        format!("`{key}` is used as a policy, but is none\n{fix}"),
                    );
                } else if let Some(group) =
                    component.group.filter(|group| Some(*group) != self.group)
                {
                    self.mistakes.add_at(
                        location,
                        format!("`{key}` is in the group \"{group}\", which is not being built"),
                    );
                }
                PlannedPolicy::Injected(self.store.graph.recipe(component), step)
            }
        };
        self.plan.policies.push(planned);
        next
    }

    fn add_cors(&mut self, cors: Option<Cors>) -> Option<Arc<CorsPolicy>> {
        let policy = Arc::new(cors?.compile(&self.store.graph, self.mistakes));
        self.plan.cors.push(Arc::clone(&policy));
        Some(policy)
    }

    fn add_controller(
        &mut self,
        Controller { component, group, policies: shared, actions }: Controller,
    ) {
        let key = component.key;
        if let Some((first, second)) =
            group.zip(component.group).filter(|(first, second)| first != second)
        {
            self.mistakes.add_at(
                component.location,
                format!("`{key}` is in two groups, \"{first}\" and \"{second}\""),
            );
        }
        if component.role != Role::Controller {
            self.mistakes.add_at(
                component.location,
                format!("`{key}` has routes, so mark its constructor `#[controller]`"),
            );
        }
        let cors = self.add_cors(shared.cors).or_else(|| self.app_cors.clone());
        let guards = self.add_policies(shared.guards, true);
        let middleware = self.add_policies(shared.middleware, false);
        for action in actions {
            let (own, graph) = (action.policies, &self.store.graph);
            let own_guards = self.add_policies(own.guards, true);
            let own_middleware = self.add_policies(own.middleware, false);
            let route = PlannedRoute {
                cors: self.add_cors(own.cors).or_else(|| cors.clone()),
                steps: [&self.app_steps[..], &guards, &own_guards, &middleware, &own_middleware]
                    .concat(),
                target: Target::Action {
                    controller: self.plan.controllers.len(),
                    call: action.call,
                },
                needs: action.needs.dependencies.into_iter().map(|need| graph.link(need)).collect(),
                body_limit: own.body_limit.or(shared.body_limit),
                on_disconnect: own.on_disconnect.or(shared.on_disconnect),
            };
            self.plan.routes.push(route);
            self.plan.infos.push(RouteInfo {
                method: action.method.parse().expect("the macro accepts only valid methods"),
                path: action.path,
                action: format!("{key}::{}", action.name),
                location: action.location,
                timeout: own
                    .timeout
                    .or(shared.timeout)
                    .unwrap_or(self.usual_timeout(action.is_file))
                    .min(FOREVER),
            });
        }
        self.plan.controllers.push(self.store.graph.recipe(component));
    }

    fn add_mount(&mut self, Mount { prefix, name, location, is_folder, target }: Mount) {
        let target = match target {
            Ok(target) => Target::Mount { target, is_folder },
            Err(message) => return self.mistakes.add_at(location, message),
        };
        let (cors, steps) = (self.app_cors.clone(), self.app_steps.clone());
        self.plan.routes.push(PlannedRoute { cors, steps, target, ..PlannedRoute::default() });
        let (method, timeout) =
            (Method::from_bytes(b"*").expect("a star is a token"), self.usual_timeout(is_folder));
        self.plan.infos.push(RouteInfo { method, path: prefix, action: name, location, timeout });
    }

    fn usual_timeout(&self, is_file: bool) -> Duration {
        if is_file { self.settings.request.file_timeout } else { self.settings.request.timeout }
    }

    /// Checks that each route sets the locals that it needs, and that no policy was forgotten.
    fn check_policies(&mut self) {
        let mut declared = registered();
        declared.retain(|component| component.role == Role::Policy);
        let used: HashSet<_> = self.plan.policies.iter().map(PlannedPolicy::key).collect();
        for unused in declared
            .iter()
            .filter(|policy| policy.group == self.group && !used.contains(&policy.key))
        {
            tracing::warn!(
                "`{}` ({}) is on no route, so it will never run",
                unused.key,
                unused.location
            );
        }
        let sets: HashMap<_, _> =
            declared.iter().map(|policy| (policy.key, &policy.sets)).collect();
        for (route, info) in self.plan.routes.iter().zip(&self.plan.infos) {
            if route.steps.len() + usize::from(route.cors.is_some()) > MOST_STEPS {
                self.mistakes.add_at(
                    info.location,
                    format!("`{info}` has more than {MOST_STEPS} guards and middleware"),
                );
            }
            let setters =
                route.steps.iter().filter_map(|&step| sets.get(&self.plan.policies[step].key()));
            let mut settled: HashSet<_> = setters.flat_map(|keys| keys.iter().copied()).collect();
            for need in self.store.graph.locals_needed(&route.needs) {
                let key = need.key;
                if settled.insert(key) {
                    let fix = match declared.iter().find(|policy| policy.sets.contains(&key)) {
                        Some(setter) => format!("put `{}` on the route", setter.key),
                        None => {
                            format!("add `sets = {key}` to the guard or middleware that inserts it")
                        }
                    };
                    let message = format!(
                        "`{info}` needs a `Local<{key}>`, but nothing on its route sets one\n{fix}"
                    );
                    self.mistakes.add_at(need.location, message);
                }
            }
        }
    }
}
