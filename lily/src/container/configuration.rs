//! The last step before a container starts: checks the wiring, reads the `#[config]` tables, reports unused
//! `.instance(..)` values, and lists the services to construct.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::graph::reachable;
use super::{Consumer, Graph, Instances, Key, concrete, registered};
use crate::error::{BuildError, Location, Mistakes};
use crate::settings::{OWN_TABLES, Sources};

/// What the caller gave a container, beside the services that are linked into the program.
pub(super) struct Configuration {
    pub(super) sources: Sources,
    /// The files that the builder was given.
    pub(super) files: Vec<PathBuf>,
    /// The types that were given with `.instance(..)`, and where.
    pub(super) supplied: Vec<(Key, Location)>,
}

/// What a container is to construct.
pub(crate) struct StartPlan {
    /// Each service after its dependencies, with the source location to report if it fails to start.
    pub(super) services: Vec<(usize, Location)>,
    /// Whether any of the services overrides `complete_scope`.
    pub(crate) completes_scopes: bool,
}

impl Configuration {
    /// Checks the wiring, and reads the `#[config]` tables that the services need. `consumers` is `None` for a
    /// container built by itself. An app may be built on that later, so no supplied instance is reported as unused.
    pub(super) fn plan(
        &self,
        instances: &Instances,
        consumers: Option<&[Consumer<'_>]>,
        mistakes: &mut Mistakes,
    ) -> StartPlan {
        let graph = &instances.graph;
        let order = graph.check(consumers, mistakes);
        let services = locate(graph, &order, consumers.unwrap_or_default());
        for &(node, location) in &services {
            let component = graph.component(node);
            let Some(table) = component.table else { continue };
            if OWN_TABLES.iter().any(|own| table.name.split('.').next() == Some(own)) {
                let message = format!(
                    "the table `{}` is Lily's own; give `{}` another",
                    table.name, component.key
                );
                mistakes.add_at(component.location, message);
                continue;
            }
            match (table.read)(&self.sources, table.name) {
                Ok(config) => drop(instances.slots[node].singleton.set(config)),
                Err(message) => mistakes.add_at(location, message),
            }
        }
        // A test of one controller may share its builder, and so its fakes, with tests of others.
        if let Some(consumers) = consumers.filter(|_| graph.builds_roots) {
            let links = order.iter().map(|&node| graph.links(node));
            let links = links.chain(consumers.iter().map(|consumer| consumer.links));
            let needed: HashSet<_> =
                links.flat_map(reachable).map(|node| graph.component(node).key).collect();
            for (key, location) in self.supplied.iter().filter(|(key, _)| !needed.contains(key)) {
                let fix = "if it stands for an interface, name that: `.instance::<dyn Trait>(..)`";
                mistakes
                    .add_at(*location, format!("nothing needs this instance of `{key}`\n{fix}"));
            }
        }
        let completes_scopes = order.iter().any(|&node| graph.component(node).completes_scope());
        StartPlan { services, completes_scopes }
    }
}

/// Reads the table of the `#[config]` type `T`.
pub(super) fn read_config<T: Send + Sync + 'static>(
    sources: &Sources,
    location: Location,
) -> Result<Arc<T>, BuildError> {
    let key = Key::of::<T>();
    let table = registered().into_iter().find_map(|it| it.table.filter(|_| it.key == key));
    let table = table.ok_or_else(|| format!("`{key}` is no table\nmark it `#[config(\"name\")]`"));
    let read = table.and_then(|table| (table.read)(sources, table.name));
    read.map(concrete).map_err(|message| BuildError::at(location, message))
}

/// Picks the source location to report for each service: its own, or for a library's service that of the application
/// code which depends on it.
fn locate(graph: &Graph, order: &[usize], consumers: &[Consumer<'_>]) -> Vec<(usize, Location)> {
    let mut asked_at = HashMap::new();
    let services = order.iter().rev().map(|&node| (Some(node), graph.links(node)));
    for (owner, links) in consumers.iter().map(|consumer| (None, consumer.links)).chain(services) {
        let inherited = owner.and_then(|owner| asked_at.get(&owner).copied());
        for link in links {
            for binding in link.bindings.iter().filter(|it| graph.component(it.node).is_library) {
                asked_at
                    .entry(binding.node)
                    .or_insert(inherited.unwrap_or(link.dependency.location));
            }
        }
    }
    let location = |node| asked_at.get(&node).copied().unwrap_or(graph.component(node).location);
    order.iter().map(|&node| (node, location(node))).collect()
}
