//! The dependency graph of services. A node is an index into `Graph::nodes`.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::component::Cast;
use super::order::dependencies_first;
use super::{Component, Dependency, Instance, Key, Lifetime, Want};

/// One provider of a type: its node, and the cast from its instance to that type.
#[derive(Clone)]
pub(crate) struct Binding {
    pub(crate) node: usize,
    cast: Arc<dyn Any + Send + Sync>,
}

impl Binding {
    pub(crate) fn cast<T: ?Sized + 'static>(&self, instance: Instance) -> Arc<T> {
        let cast: &Cast<T> =
            self.cast.downcast_ref().expect("a binding is found by its cast's type");
        cast.0(instance)
    }
}

/// A dependency with all of its providers.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) dependency: Dependency,
    pub(crate) bindings: Vec<Binding>,
}

/// A component with its dependencies resolved.
pub(crate) struct Recipe {
    pub(crate) component: Component,
    pub(crate) links: Vec<Link>,
}

pub(crate) struct Node {
    pub(crate) recipe: Recipe,
    /// Not a singleton, and constructing it must be awaited: it or a non-singleton dependency has an async `new`, an
    /// `initialize` or a `complete_scope`.
    pub(super) is_awaited: bool,
    /// Cannot exist outside a request or a job.
    pub(super) needs_scope: bool,
}

/// Every service that one container could build, linked but not yet checked.
pub(crate) struct Graph {
    pub(crate) group: Option<String>,
    pub(crate) nodes: Vec<Node>,
    /// Whether `roots` are built. If false, a service is built only if a controller, a guard or a middleware reaches
    /// it.
    pub(super) builds_roots: bool,
    providers: HashMap<Key, Vec<Binding>>,
    /// The group of each type that an excluded service provides, for the error that says why the type is missing.
    pub(super) elsewhere: HashMap<Key, &'static str>,
}

/// The providers that must be made before the owner of `links`.
pub(super) fn eager(links: &[Link]) -> impl Iterator<Item = usize> {
    let links = links.iter().filter(|link| link.dependency.want.is_eager());
    links.flat_map(|link| &link.bindings).map(|binding| binding.node)
}

/// The providers of all `links`, including those that a `Scoped<T>` constructs only later.
pub(super) fn reachable(links: &[Link]) -> impl Iterator<Item = usize> {
    links.iter().flat_map(|link| &link.bindings).map(|binding| binding.node)
}

impl Graph {
    pub(super) fn new(
        group: Option<String>,
        services: Vec<Component>,
        others: &[Component],
    ) -> Self {
        let mut providers = HashMap::<_, Vec<_>>::new();
        for (node, service) in services.iter().enumerate() {
            for offer in &service.offers {
                let binding = Binding { node, cast: Arc::clone(&offer.cast) };
                providers.entry(offer.key).or_default().push(binding);
            }
        }
        let elsewhere = others
            .iter()
            .flat_map(|other| {
                other.offers.iter().filter_map(|offer| Some((offer.key, other.group?)))
            })
            .collect();
        let mut graph = Self { group, nodes: Vec::new(), builds_roots: true, providers, elsewhere };
        graph.nodes = services
            .into_iter()
            .map(|service| Node {
                recipe: graph.recipe(service),
                is_awaited: false,
                needs_scope: false,
            })
            .collect();
        graph.classify();
        graph
    }

    fn classify(&mut self) {
        let count = self.nodes.len();
        for index in dependencies_first(count, 0..count, |node| eager(self.links(node)), drop) {
            let Recipe { component, links } = &self.nodes[index].recipe;
            if component.lifetime() == Lifetime::Singleton {
                continue;
            }
            let is_awaited = component.is_async
                || component.completes_scope()
                || component.hooks.is_some_and(|hooks| (hooks.has_initialize)())
                || eager(links).any(|node| self.nodes[node].is_awaited);
            let needs_scope = component.lifetime() == Lifetime::Scoped
                || component.completes_scope()
                || links.iter().any(|link| self.needs_scope(link));
            self.nodes[index].is_awaited = is_awaited;
            self.nodes[index].needs_scope = needs_scope;
        }
    }

    pub(super) fn needs_scope(&self, link: &Link) -> bool {
        link.dependency.want.is_contextual()
            || eager(std::slice::from_ref(link)).any(|node| self.nodes[node].needs_scope)
    }

    pub(crate) fn lacks_services_of(&self, group: &str) -> bool {
        self.elsewhere.values().any(|other| *other == group)
    }

    pub(super) fn providers(&self, key: Key) -> &[Binding] {
        self.providers.get(&key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn link(&self, dependency: Dependency) -> Link {
        let bindings =
            if dependency.want.is_contextual() { &[] } else { self.providers(dependency.key) };
        Link { dependency, bindings: bindings.to_vec() }
    }

    pub(crate) fn recipe(&self, component: Component) -> Recipe {
        let links =
            component.dependencies.iter().map(|&dependency| self.link(dependency)).collect();
        Recipe { component, links }
    }

    pub(crate) fn component(&self, node: usize) -> &Component {
        &self.nodes[node].recipe.component
    }

    pub(super) fn links(&self, node: usize) -> &[Link] {
        &self.nodes[node].recipe.links
    }

    /// The services that are built whether or not anything needs them.
    pub(crate) fn roots(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| {
            let component = self.component(node);
            !component.on_demand && component.group == self.group.as_deref()
        })
    }

    /// Every service that `roots` depend on at any depth, and `roots` themselves. Dependencies come first, except in a
    /// cycle.
    pub(super) fn reach(&self, roots: impl IntoIterator<Item = usize>) -> Vec<usize> {
        dependencies_first(self.nodes.len(), roots, |node| reachable(self.links(node)), drop)
    }

    /// The `Local`s that `links` need, directly or through the scoped and transient services that they construct.
    pub(crate) fn locals_needed<'a>(&'a self, links: &'a [Link]) -> Vec<Dependency> {
        let (mut needed, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![links]);
        while let Some(links) = pending.pop() {
            let dependencies = links.iter().map(|link| link.dependency);
            needed.extend(dependencies.filter(|dependency| dependency.want == Want::Local));
            let scoped =
                eager(links).filter(|&node| self.nodes[node].needs_scope && seen.insert(node));
            pending.extend(scoped.map(|node| self.links(node)));
        }
        needed
    }
}
