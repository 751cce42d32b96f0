//! Collects what the macros and the builder declared, and checks it. Nothing is constructed here.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::cors::CorsPolicy;
use super::plan::{
    AppPolicies, Mount, MountKind, Plan, PlannedPolicy, PlannedRoute, Target, Value,
};
use super::policy::Source;
use super::termination::MOST_STEPS;
use super::{Controller, Cors, OnDisconnect, Policy, RouteInfo, Routes};
use crate::container::{Key, Link, Role, Store, registered};
use crate::error::{Location, Mistakes};
use crate::settings::Settings;
use crate::support::FOREVER;
use crate::web::extract::Needs;

struct Planner<'a> {
    store: &'a Store,
    group: Option<&'a str>,
    settings: &'a Settings,
    mistakes: &'a mut Mistakes,
    plan: Plan,
    /// Where each injected policy is in the plan, by its type and whether it is a guard.
    injected: HashMap<(Key, bool), usize>,
    app_middleware: Vec<usize>,
    app_guards: Vec<usize>,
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
            app_middleware: Vec::new(),
            app_guards: Vec::new(),
            app_cors: None,
        };
        planner.app_middleware = planner.add_policies(app.middleware, false);
        planner.app_guards = planner.add_policies(app.guards, true);
        planner.app_cors = planner.add_cors(app.cors);

        let mut controllers: Vec<_> =
            inventory::iter::<Routes>().map(|routes| routes.0()).collect();
        controllers.retain(|controller| controller.group.or(controller.component.group) == group);
        controllers.sort_by_cached_key(|c| (c.component.location, c.component.key.to_string()));
        if controllers.iter().all(|controller| controller.actions.is_empty())
            && app.mounts.iter().all(|mount| mount.kind.is_one_route())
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
            steps: planner.app_middleware,
            ..PlannedRoute::default()
        });
        planner.plan
    }
}

impl Planner<'_> {
    fn add_policies(&mut self, policies: Vec<Policy>, are_guards: bool) -> Vec<usize> {
        policies.into_iter().map(|policy| self.add_policy(policy, are_guards)).collect()
    }

    fn add_policy(
        &mut self,
        Policy { key, location, source, traits }: Policy,
        is_guard: bool,
    ) -> usize {
        let next = self.plan.policies.len();
        let planned = match source {
            Source::Value(make) => {
                PlannedPolicy::Value(Value { key, location, step: LazyCell::new(make) })
            }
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
        self.plan.traits.push(traits);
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
        let inherited = self.without(self.app_guards.clone(), &shared.skipped_guards);
        let guards = [inherited, self.add_policies(shared.guards, true)].concat();
        let middleware = self.add_policies(shared.middleware, false);
        for action in actions {
            let own = action.policies;
            let guards = self.without(guards.clone(), &own.skipped_guards);
            let own_guards = self.add_policies(own.guards, true);
            let own_middleware = self.add_policies(own.middleware, false);
            let steps =
                [&self.app_middleware[..], &guards, &own_guards, &middleware, &own_middleware]
                    .concat();
            let route = PlannedRoute {
                cors: self.add_cors(own.cors).or_else(|| cors.clone()),
                target: Target::Action {
                    controller: self.plan.controllers.len(),
                    call: action.call,
                    describe: action.describe,
                },
                needs: self.link(action.needs, &steps),
                steps,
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

    /// The `guards` that `#[skip_guard]` leaves.
    fn without(&mut self, mut guards: Vec<usize>, skipped: &[(Key, Location)]) -> Vec<usize> {
        for &(key, location) in skipped {
            if guards.extract_if(.., |guard| self.plan.policies[*guard].key() == key).count() == 0 {
                let message =
                    format!("`{key}` cannot be skipped, because no outer level has it as a guard");
                self.mistakes.add_at(location, message);
            }
        }
        guards
    }

    /// Finds the providers of what an action and its guards take from the request.
    fn link(&self, mut needs: Needs, steps: &[usize]) -> Vec<Link> {
        steps
            .iter()
            .filter_map(|&step| self.plan.traits[step].declare)
            .for_each(|declare| declare(&mut needs));
        needs.dependencies.into_iter().map(|need| self.store.graph.link(need)).collect()
    }

    fn add_mount(&mut self, Mount { prefix, name, location, kind, target }: Mount) {
        let target = match target {
            Ok(target) => Target::Mount { target, kind },
            Err(message) => return self.mistakes.add_at(location, message),
        };
        let method = match kind.is_one_route() {
            true => Method::GET,
            false => Method::from_bytes(b"*").expect("a star is a token"),
        };
        let guards = match kind {
            MountKind::Page { is_public: true } | MountKind::Probe => &[][..],
            _ => &self.app_guards[..],
        };
        let steps = [&self.app_middleware, guards].concat();
        self.plan.routes.push(PlannedRoute {
            cors: self.app_cors.clone(),
            needs: self.link(Needs { dependencies: Vec::new(), location }, &steps),
            steps,
            target,
            // Its verdict is shared, so one prober that leaves must not spoil it.
            on_disconnect: (kind == MountKind::Probe).then_some(OnDisconnect::Finish),
            ..PlannedRoute::default()
        });
        let timeout = self.usual_timeout(matches!(kind, MountKind::Folder { .. }));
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
        let injected =
            self.plan.policies.iter().filter_map(|policy| Some(&policy.recipe()?.component));
        let sets: HashMap<_, _> =
            declared.iter().chain(injected).map(|policy| (policy.key, &policy.sets)).collect();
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
                            format!(
                                "put the guard that inserts it on the route or the app; one of your own needs `sets = {key}`"
                            )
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
