//! The checks that need a route's whole chain, or all routes together.

use std::collections::HashSet;

use super::RouteTable;
use super::table::{RouteEntry, Target};
use crate::container::{Component, Graph, Role, registered};
use crate::error::Mistakes;
use crate::pipeline::MOST_STEPS;

fn declared_policies() -> Vec<Component> {
    registered().into_iter().filter(|component| component.role == Role::Policy).collect()
}

impl RouteTable {
    pub(super) fn warn_of_unused_policies(&self, group: Option<&str>) {
        for Component { key, location, .. } in
            declared_policies().iter().filter(|it| it.group == group && !it.is_library)
        {
            if self.policies.iter().all(|used| used.key != *key) {
                tracing::warn!("`{key}` ({location}) is on no route, so it will never run");
            }
        }
    }

    /// Checks each route, and adds it to the router, which reports conflicting routes.
    pub(super) fn check(&mut self, graph: &Graph, mistakes: &mut Mistakes) {
        let declared = declared_policies();
        self.routes.iter().for_each(|route| route.check(graph, &declared, mistakes));
        for route in &self.routes {
            let mount =
                if let Target::Handler { kind, .. } = route.target { Some(kind) } else { None };
            let admin = self.admin_router.as_mut().filter(|_| route.is_admin);
            admin.unwrap_or(&mut self.router).add(&route.info, mount, mistakes);
        }
    }
}

impl RouteEntry {
    /// Checks that the route's chain is not too long, and that a guard or middleware in it sets each `Local` that the
    /// route needs.
    fn check(&self, graph: &Graph, declared: &[Component], mistakes: &mut Mistakes) {
        let (info, policies) = (&self.info, &self.chain.policies);
        if policies.len() + usize::from(self.chain.cors.is_some()) > MOST_STEPS {
            let message = format!("`{info}` has more than {MOST_STEPS} guards and middleware");
            mistakes.add_at(info.location, message);
        }
        // A type's `sets = ..` also counts where the guard or middleware is given as a value.
        let setters = policies.iter().filter_map(|policy| match policy.recipe() {
            Some(recipe) => Some(&recipe.component),
            None => declared.iter().find(|component| component.key == policy.key),
        });
        let mut settled: HashSet<_> =
            setters.flat_map(|setter| setter.sets.iter().copied()).collect();
        settled
            .extend(self.users.iter().filter(|(_, is_certain)| *is_certain).map(|(key, _)| *key));
        for need in
            graph.locals_needed(&self.needs).into_iter().filter(|need| settled.insert(need.key))
        {
            let key = need.key;
            if self.users.iter().any(|(user, _)| *user == key) {
                let message = format!(
                    "`{info}` needs a `Local<{key}>`, but its guard lets requests pass without one\n\
                     take `Option<Local<{key}>>`, or add `#[guard(RequireUser)]` after the one guard that signs users in"
                );
                mistakes.add_at(need.location, message);
                continue;
            }
            let fix = match declared.iter().find(|policy| policy.sets.contains(&key)) {
                Some(setter) => format!("put `{}` on the route", setter.key),
                None => format!(
                    "put the guard that inserts it on the route or the app; one of your own needs `sets = {key}`"
                ),
            };
            let message = format!(
                "`{info}` needs a `Local<{key}>`, but nothing on its route sets one\n{fix}"
            );
            mistakes.add_at(need.location, message);
        }
    }
}
