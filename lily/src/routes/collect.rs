//! Gives each declared route the guards, middleware and limits that it inherits from its controller and the app.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use http::Method;

use super::guard_or_middleware::Source;
use super::table::{Chain, Injected, Maker, PolicyEntry, RouteEntry, Target};
use super::{AppDeclaration, Controller, Mount, Policy, RouteTable, Routes, Side};
use crate::container::{Component, Graph, Key, Link, Role, check_group};
use crate::error::{Location, Mistakes};
use crate::pipeline::{Cors, CorsPolicy, MountKind, OnDisconnect, RouteInfo, Router};
use crate::settings::Settings;
use crate::support::syntax::is_plain_path;
use crate::support::{FOREVER, intern};
use crate::web::extract::Needs;
use crate::web::template::Prefix;

const NO_ADMIN_LISTENER: &str = "is for the admin listener, but the app has none\n\
    set `server.admin_address`, or call `.admin_address(..)`";

type Entries = Vec<Arc<PolicyEntry>>;

struct Collector<'a> {
    graph: &'a Graph,
    group: Option<&'a str>,
    admin_group: Option<&'a str>,
    settings: &'a Settings,
    mistakes: &'a mut Mistakes,
    /// The table being built. Its `unmatched` chain holds the app's CORS policy and middleware, which routes inherit.
    table: RouteTable,
    app_guards: Entries,
}

impl RouteTable {
    /// Collects and checks the routes of `group`.
    pub(crate) fn collect(
        graph: &Graph,
        group: Option<&str>,
        app: AppDeclaration,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Self {
        let path = app.prefix.map_or("", |(prefix, at)| check_prefix(&prefix, at, mistakes));
        let prefix = Prefix { path, exempt: Vec::new() };
        let admin_router = (!settings.server.admin_address.is_empty()).then(Router::default);
        let admin_group = app.admin_group.as_ref().map(|(name, _)| name.as_str());
        if let Some((name, location)) = &app.admin_group {
            check_group(Some(name), mistakes);
            if admin_group == group {
                mistakes.add_at(
                    *location,
                    format!(
                        "the group \"{name}\" cannot be both the app's and its admin listener's"
                    ),
                );
            } else if admin_router.is_none() {
                mistakes.add_at(*location, format!("the group \"{name}\" {NO_ADMIN_LISTENER}"));
            }
        }
        let table = Self {
            prefix,
            reshape: app.reshape,
            error_schema: app.error_schema,
            admin_router,
            ..Self::default()
        };
        let mut collector = Collector {
            graph,
            group,
            admin_group,
            settings,
            mistakes,
            table,
            app_guards: Vec::new(),
        };
        collector.table.unmatched.policies = collector.add_policies(app.middleware);
        collector.app_guards = collector.add_policies(app.guards);
        collector.table.unmatched.cors = collector.add_cors(app.cors);

        let controllers = controllers_of(group, admin_group, &app.only, collector.mistakes);
        let has_actions = controllers.iter().any(|controller| !controller.actions.is_empty());
        if !has_actions
            && app.only.is_empty()
            && app.mounts.iter().all(|mount| mount.kind.is_one_route())
        {
            collector.mistakes.add(
                "the app has nothing to serve: no action was found\n\
                 controllers with a `group` are built only by `.group(..)`, and those in another crate \
                 are linked only if the program names that crate: add `use that_crate as _;`",
            );
        }
        controllers.into_iter().for_each(|controller| collector.add_controller(controller));
        app.mounts.into_iter().for_each(|mount| collector.add_mount(mount));

        let mut table = collector.table;
        if app.only.is_empty() {
            table.warn_of_unused_policies(group);
        }
        table.check(graph, mistakes);
        table
    }
}

fn check_prefix(prefix: &str, location: Location, mistakes: &mut Mistakes) -> &'static str {
    if prefix.is_empty() || is_plain_path(prefix) {
        return intern(prefix.trim_end_matches('/'));
    }
    mistakes.add_at(
        location,
        format!("{prefix:?} is no prefix\nwrite one such as \"/api\": with a leading slash, and no parameters"),
    );
    ""
}

/// The controllers of `group` in source order, restricted to `only` unless that is empty.
fn controllers_of(
    group: Option<&str>,
    admin_group: Option<&str>,
    only: &[(Key, Location)],
    mistakes: &mut Mistakes,
) -> Vec<Controller> {
    let mut controllers: Vec<_> = inventory::iter::<Routes>().map(|routes| routes.0()).collect();
    controllers.retain(|controller| {
        let own = controller.group.or(controller.component.group);
        own == group || own.is_some() && own == admin_group
    });
    controllers
        .retain(|it| only.is_empty() || only.iter().any(|(key, _)| *key == it.component.key));
    for (key, location) in
        only.iter().filter(|(key, _)| controllers.iter().all(|it| it.component.key != *key))
    {
        let fix = "if it is in a group, name that with `.group(..)`";
        mistakes.add_at(*location, format!("`{key}` is none of the app's controllers\n{fix}"));
    }
    controllers.sort_by_cached_key(|it| (it.component.location, it.component.key.to_string()));
    controllers
}

impl Collector<'_> {
    fn add_policies(&mut self, policies: Vec<Policy>) -> Entries {
        policies.into_iter().map(|policy| self.add_policy(policy)).collect()
    }

    fn add_policy(&mut self, Policy { key, location, source, guard }: Policy) -> Arc<PolicyEntry> {
        let maker = match source {
            Source::Value(make) => Maker::Value(LazyLock::new(make)),
            Source::Injected { component, step } => {
                // A type that is both a guard and a middleware has two entries, and one instance.
                let mut earlier = None;
                for entry in self.table.policies.iter().filter(|entry| entry.key == key) {
                    let Maker::Injected(injected, _) = &entry.maker else { continue };
                    if entry.guard.is_some() == guard.is_some() {
                        return Arc::clone(entry);
                    }
                    earlier = Some(Arc::clone(injected));
                }
                Maker::Injected(
                    earlier.unwrap_or_else(|| self.inject_policy(component(), location)),
                    step,
                )
            }
        };
        let entry = Arc::new(PolicyEntry { key, location, guard, maker });
        // The checks ask a guard's value what it needs and whom it signs in, so it is evaluated before them.
        if let (Some(_), Maker::Value(value)) = (guard, &entry.maker)
            && let Err(message) = entry.evaluate(value)
        {
            self.mistakes.add_at(location, message);
        }
        self.table.policies.push(Arc::clone(&entry));
        entry
    }

    fn inject_policy(&mut self, component: Component, location: Location) -> Arc<Injected> {
        let key = component.key;
        if component.role != Role::Policy {
            let fix =
                "mark it `#[guard]` or `#[middleware]`, and keep what needs disposal in a service";
            self.mistakes
                .add_at(location, format!("`{key}` is used as a policy, but is none\n{fix}"));
        } else if let Some(group) =
            component.group.filter(|group| ![self.group, self.admin_group].contains(&Some(*group)))
        {
            let message = format!("`{key}` is in the group \"{group}\", which is not being built");
            self.mistakes.add_at(location, message);
        }
        self.inject(component)
    }

    fn inject(&self, component: Component) -> Arc<Injected> {
        Arc::new(Injected { recipe: self.graph.recipe(component), instance: OnceLock::new() })
    }

    fn add_cors(&mut self, cors: Option<Cors>) -> Option<Arc<CorsPolicy>> {
        let policy = Arc::new(cors?.compile(self.graph, self.mistakes));
        self.table.cors.push(Arc::clone(&policy));
        Some(policy)
    }

    fn add_controller(
        &mut self,
        Controller { component, group, policies: shared, actions }: Controller,
    ) {
        let (key, location) = (component.key, component.location);
        if let Some((first, second)) =
            group.zip(component.group).filter(|(first, second)| first != second)
        {
            let message = format!("`{key}` is in two groups, \"{first}\" and \"{second}\"");
            self.mistakes.add_at(location, message);
        }
        if component.role != Role::Controller {
            let message = format!("`{key}` has routes, so mark its constructor `#[controller]`");
            self.mistakes.add_at(location, message);
        }
        let is_admin = self.admin_group.is_some() && group.or(component.group) == self.admin_group;
        self.table.prefix.exempt.extend(is_admin.then_some(key));
        let prefix = self.table.prefix.of(key);
        let controller = self.inject(component);
        let cors = self.add_cors(shared.cors).or_else(|| self.table.unmatched.cors.clone());
        let inherited = self.without(self.app_guards.clone(), &shared.skipped_guards);
        let guards = [inherited, self.add_policies(shared.guards)].concat();
        let middleware = self.add_policies(shared.middleware);
        for action in actions {
            let own = action.policies;
            let policies = [
                self.table.unmatched.policies.clone(),
                self.without(guards.clone(), &own.skipped_guards),
                self.add_policies(own.guards),
                middleware.clone(),
                self.add_policies(own.middleware),
            ];
            let chain = Chain {
                cors: self.add_cors(own.cors).or_else(|| cors.clone()),
                policies: policies.concat(),
            };
            let timeout =
                own.timeout.or(shared.timeout).unwrap_or(self.usual_timeout(action.is_file));
            let info = RouteInfo {
                method: action.method.parse().expect("the macro accepts only valid methods"),
                path: match (prefix, action.path) {
                    ("", path) | (path, "/") => path,
                    (prefix, path) => intern(&format!("{prefix}{path}")),
                },
                action: format!("{key}::{}", action.name),
                location: action.location,
                timeout: timeout.min(FOREVER),
            };
            let (controller, call, describe) =
                (Arc::clone(&controller), action.call, action.describe);
            let (needs, users) = self.link(action.needs, &chain);
            self.table.routes.push(RouteEntry {
                info,
                needs,
                users,
                is_admin,
                chain,
                target: Target::Action { controller, call, describe },
                body_limit: own.body_limit.or(shared.body_limit),
                on_disconnect: own.on_disconnect.or(shared.on_disconnect),
            });
        }
        self.table.controllers.push(controller);
    }

    /// Removes the guards that `#[skip_guard]` names, and reports a name that is not among `guards`.
    fn without(&mut self, mut guards: Entries, skipped: &[(Key, Location)]) -> Entries {
        for &(key, location) in skipped {
            if guards.extract_if(.., |guard| guard.key == key).count() == 0 {
                let message =
                    format!("`{key}` cannot be skipped, because no outer level has it as a guard");
                self.mistakes.add_at(location, message);
            }
        }
        guards
    }

    /// Finds the providers of what an action and its guards take from the request. Also gives `Needs::users`.
    fn link(&self, mut needs: Needs, chain: &Chain) -> (Vec<Link>, Vec<(Key, bool)>) {
        for policy in &chain.policies {
            needs.is_for_value = policy.guard_value().is_some();
            policy.guard.inspect(|guard| (guard.declare)(&mut needs));
            policy.guard_value().inspect(|value| value.declare(&mut needs));
        }
        (needs.dependencies.into_iter().map(|need| self.graph.link(need)).collect(), needs.users)
    }

    fn add_mount(&mut self, mount: Mount) {
        let Mount { path, name, location, kind, side, timeout, conventions, declare, handler } =
            mount;
        let handler = match handler {
            Ok(handler) => handler,
            Err(error) => return self.mistakes.add_at(location, error.to_string()),
        };
        let method = if kind.is_one_route() { "GET" } else { "*" };
        let method = Method::from_bytes(method.as_bytes()).expect("both are tokens");
        let usual = self.usual_timeout(matches!(kind, MountKind::Folder { .. }));
        let timeout = timeout.map_or(usual, |timeout| timeout.min(FOREVER));
        if timeout.is_zero() {
            self.mistakes.add_at(location, format!("the timeout of {name} is zero"));
        }
        let (app, guards) =
            (&self.table.unmatched, if kind.is_public() { &[][..] } else { &self.app_guards });
        let chain = Chain { cors: app.cors.clone(), policies: [&app.policies, guards].concat() };
        let mut needs = Needs::at(location);
        declare(&mut needs);
        let (needs, users) = self.link(needs, &chain);
        if side == Side::Admin && self.table.admin_router.is_none() {
            self.mistakes.add_at(location, format!("{name} {NO_ADMIN_LISTENER}"));
        }
        self.table.routes.push(RouteEntry {
            info: RouteInfo { method, path, action: name, location, timeout },
            needs,
            users,
            is_admin: side != Side::Main && self.table.admin_router.is_some(),
            chain,
            target: Target::Handler { kind, conventions, handler },
            body_limit: None,
            // Concurrent probes share one run of the checks, so a prober that disconnects must not cancel that run.
            on_disconnect: (kind == MountKind::HealthCheck).then_some(OnDisconnect::Finish),
        });
    }

    fn usual_timeout(&self, is_file: bool) -> Duration {
        if is_file { self.settings.request.file_timeout } else { self.settings.request.timeout }
    }
}
