//! Turns what the macros declared into a [`Pipeline`]: first a blueprint that can be checked, and only
//! then the constructors.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::cors::CorsPolicy;
use super::declare::{Call, OnDisconnect, Source};
use super::route::{Route, Step};
use super::router::Router;
use super::termination::MOST_STEPS;
use super::{Controller, Cors, Pipeline, Policy, RouteInfo, Routes};
use crate::container::{Consumer, Instance, Key, Link, Recipe, Role, Store, registered};
use crate::error::{BuildError, Location, Mistakes};
use crate::lifecycle::contain;
use crate::request::{Endpoint, Load};
use crate::settings::Settings;
use crate::time::{FOREVER, Timeline};

/// The policies that the builder puts on every route.
#[derive(Default)]
pub(crate) struct AppPolicies {
    pub(crate) guards: Vec<Policy>,
    pub(crate) middleware: Vec<Policy>,
    pub(crate) cors: Option<Cors>,
}

/// A pipeline of which nothing is constructed yet.
pub(crate) struct Blueprint {
    controllers: Vec<Recipe>,
    policies: Vec<PlannedPolicy>,
    infos: Vec<RouteInfo>,
    /// As in [`Pipeline::routes`], the last is for requests that match no route.
    routes: Vec<PlannedRoute>,
    router: Router,
    cors: Option<CorsPolicy>,
}

enum PlannedPolicy {
    Injected(Recipe, fn(Instance) -> Step),
    Value(Key, Location, Box<dyn FnOnce() -> Step + Send>),
}

#[derive(Default)]
struct PlannedRoute {
    /// Indexes into the blueprint's policies, outermost first.
    steps: Vec<usize>,
    /// The index of the controller, and the action.
    action: Option<(usize, Call)>,
    needs: Vec<Link>,
    body_limit: Option<u64>,
    on_disconnect: Option<OnDisconnect>,
}

impl PlannedPolicy {
    fn key(&self) -> Key {
        match self {
            Self::Injected(recipe, _) => recipe.component.key,
            Self::Value(key, ..) => *key,
        }
    }

    fn recipe(&self) -> Option<&Recipe> {
        match self {
            Self::Injected(recipe, _) => Some(recipe),
            Self::Value(..) => None,
        }
    }

    /// A type that is both a guard and a middleware is found in `made` the second time.
    async fn construct(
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

/// Collects the controllers of one group.
struct Planner<'a> {
    store: &'a Store,
    group: Option<&'a str>,
    settings: &'a Settings,
    mistakes: &'a mut Mistakes,
    controllers: Vec<Recipe>,
    policies: Vec<PlannedPolicy>,
    /// Where each injected policy is in `policies`, by its type and whether it is a guard.
    injected: HashMap<(Key, bool), usize>,
    infos: Vec<RouteInfo>,
    routes: Vec<PlannedRoute>,
}

impl Planner<'_> {
    fn add_policies(&mut self, policies: Vec<Policy>, are_guards: bool) -> Vec<usize> {
        policies.into_iter().map(|policy| self.add_policy(policy, are_guards)).collect()
    }

    fn add_policy(&mut self, Policy { key, location, source }: Policy, is_guard: bool) -> usize {
        let next = self.policies.len();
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
        self.policies.push(planned);
        next
    }

    fn add_controller(
        &mut self,
        controller: Controller,
        app_middleware: &[usize],
        app_guards: &[usize],
    ) {
        let Controller { component, group, policies: shared, actions } = controller;
        if let Some((first, second)) =
            group.zip(component.group).filter(|(first, second)| first != second)
        {
            let message =
                format!("`{}` is in two groups, \"{first}\" and \"{second}\"", component.key);
            self.mistakes.add_at(component.location, message);
        }
        if component.role != Role::Controller {
            let message =
                format!("`{}` has routes, so mark its constructor `#[controller]`", component.key);
            self.mistakes.add_at(component.location, message);
        }
        let guards = self.add_policies(shared.guards, true);
        let middleware = self.add_policies(shared.middleware, false);
        for action in actions {
            let own = action.policies;
            let own_guards = self.add_policies(own.guards, true);
            let own_middleware = self.add_policies(own.middleware, false);
            self.infos.push(RouteInfo {
                method: action.method.parse().expect("the macro accepts only valid methods"),
                path: action.path,
                action: format!("{}::{}", component.key, action.name),
                location: action.location,
                timeout: own
                    .timeout
                    .or(shared.timeout)
                    .unwrap_or(self.settings.request.timeout)
                    .min(FOREVER),
            });
            self.routes.push(PlannedRoute {
                steps: [
                    app_middleware,
                    app_guards,
                    &guards,
                    &own_guards,
                    &middleware,
                    &own_middleware,
                ]
                .concat(),
                action: Some((self.controllers.len(), action.call)),
                needs: action
                    .needs
                    .dependencies
                    .into_iter()
                    .map(|need| self.store.graph.link(need))
                    .collect(),
                body_limit: own.body_limit.or(shared.body_limit),
                on_disconnect: own.on_disconnect.or(shared.on_disconnect),
            });
        }
        self.controllers.push(self.store.graph.recipe(component));
    }

    /// Checks that each route sets the locals that it needs, and that no policy was forgotten.
    fn check_policies(&mut self) {
        let mut declared = registered();
        declared.retain(|component| component.role == Role::Policy);
        let used: HashSet<_> = self.policies.iter().map(PlannedPolicy::key).collect();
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
        for (route, info) in self.routes.iter().zip(&self.infos) {
            if route.steps.len() > MOST_STEPS {
                self.mistakes.add_at(
                    info.location,
                    format!("`{info}` has more than {MOST_STEPS} guards and middleware"),
                );
            }
            let setters =
                route.steps.iter().filter_map(|&step| sets.get(&self.policies[step].key()));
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

impl Blueprint {
    pub(crate) fn new(
        store: &Store,
        group: Option<&str>,
        app: AppPolicies,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Self {
        let mut planner = Planner {
            store,
            group,
            settings,
            mistakes,
            controllers: Vec::new(),
            policies: Vec::new(),
            injected: HashMap::new(),
            infos: Vec::new(),
            routes: Vec::new(),
        };
        let middleware = planner.add_policies(app.middleware, false);
        let guards = planner.add_policies(app.guards, true);
        let mut controllers: Vec<_> =
            inventory::iter::<Routes>().map(|routes| routes.0()).collect();
        controllers.retain(|controller| controller.group.or(controller.component.group) == group);
        controllers.sort_by_cached_key(|c| (c.component.location, c.component.key.to_string()));
        for controller in controllers {
            planner.add_controller(controller, &middleware, &guards);
        }
        planner.check_policies();

        let Planner { controllers, policies, infos, mut routes, .. } = planner;
        if infos.is_empty() {
            mistakes.add(
                "the app has nothing to serve: no action was found\n\
                 controllers with a `group` are built only by `.group(..)`, and those in another crate \
                 are linked only if the program names that crate: add `use that_crate as _;`",
            );
        }
        routes.push(PlannedRoute { steps: middleware, ..PlannedRoute::default() });
        let router = Router::new(&infos, mistakes);
        let cors = app.cors.map(|cors| cors.compile(mistakes));
        Self { controllers, policies, infos, routes, router, cors }
    }

    /// Everything here that needs services.
    pub(crate) fn consumers(&self) -> Vec<Consumer<'_>> {
        let recipes =
            self.controllers.iter().chain(self.policies.iter().filter_map(PlannedPolicy::recipe));
        let long_lived = recipes.map(|recipe| Consumer {
            name: recipe.component.key.to_string(),
            links: &recipe.links,
            has_scope: false,
        });
        let actions = self.routes.iter().zip(&self.infos).map(|(route, info)| Consumer {
            name: info.action.clone(),
            links: &route.needs,
            has_scope: true,
        });
        long_lived.chain(actions).collect()
    }

    /// Constructs the controllers and the policies.
    pub(crate) async fn construct(
        self,
        store: &Arc<Store>,
        settings: &Settings,
        timeline: Arc<Timeline>,
    ) -> Result<Pipeline, BuildError> {
        let Self { controllers, policies, infos, routes, router, cors } = self;
        let load =
            Arc::new(Load::new(settings.server.max_in_flight, settings.server.buffered_bodies));
        let endpoint = |route: &mut PlannedRoute, info: Option<&RouteInfo>| {
            let label = info
                .map_or("(no route)".to_owned(), |info| format!("{} {}", info.method, info.path));
            let controller = route.action.map(|(controller, _)| &controllers[controller]);
            let recipes =
                route.steps.iter().filter_map(|&step| policies[step].recipe()).chain(controller);
            let links = recipes.map(|recipe| &recipe.links[..]).chain([&route.needs[..]]);
            let body_limit = route.body_limit.map(|limit| limit.try_into().unwrap_or(usize::MAX));
            Endpoint {
                activity: store.track_links(label.clone(), links),
                label,
                template: info.map(|info| info.path),
                body_limit: body_limit.unwrap_or(settings.request.body_limit),
                upload_limit: route.body_limit.unwrap_or(settings.request.upload_limit),
                needs: std::mem::take(&mut route.needs),
                store: Arc::clone(store),
                load: Arc::clone(&load),
            }
        };
        let planned = routes.into_iter().enumerate().map(|(index, mut route)| {
            let info = infos.get(index);
            (
                endpoint(&mut route, info),
                route,
                info.map_or(settings.request.timeout, |info| info.timeout),
            )
        });
        let planned: Vec<_> = planned.collect();

        let (mut steps, mut made) = (Vec::new(), HashMap::new());
        for policy in policies {
            steps.push(policy.construct(store, &mut made).await?);
        }
        let mut instances = Vec::new();
        for controller in &controllers {
            instances.push(store.start_consumer(controller).await?);
        }
        let routes = planned.into_iter().map(|(endpoint, route, timeout)| {
            let chain = route.steps.iter().map(|&step| steps[step].clone()).collect();
            let action =
                route.action.map(|(controller, call)| (Arc::clone(&instances[controller]), call));
            Route::new(endpoint, chain, action, timeout, route.on_disconnect)
        });
        Ok(Pipeline {
            routes: routes.collect(),
            infos,
            load,
            timeline,
            finished: 0.into(),
            cancelled: 0.into(),
            router,
            cors,
            cooperation: settings.request.cooperation,
        })
    }
}
