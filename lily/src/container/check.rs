//! Finds what is wrong with the wiring, before any constructor runs.

use std::collections::{HashMap, HashSet, VecDeque};

use super::graph::{Graph, eager, reachable};
use super::order::dependencies_first;
use super::{Key, Lifetime, Link, Want};
use crate::error::Mistakes;

/// Something outside the container that needs services: a controller, a guard, a middleware, a CORS policy or an
/// action.
pub(crate) struct Consumer<'a> {
    pub(crate) name: String,
    pub(crate) links: &'a [Link],
    /// True for an action, which runs in a request's scope. The other consumers outlive every scope.
    pub(crate) has_scope: bool,
}

/// The dependant through which the search first reached a service. Error messages follow these to print a chain.
#[derive(Clone, Copy)]
enum Asker {
    Consumer(usize),
    Service(usize),
}

struct Checker<'a> {
    graph: &'a Graph,
    consumers: &'a [Consumer<'a>],
    askers: HashMap<usize, Option<Asker>>,
    /// The interfaces that need no further "several providers" error: they are injected as a `Vec`, or were already
    /// reported.
    settled: HashSet<Key>,
    mistakes: &'a mut Mistakes,
}

impl Graph {
    /// Checks the group's services and all that `consumers` need. Returns what is to be built,
    /// each service after its dependencies.
    pub(crate) fn check(
        &self,
        consumers: Option<&[Consumer<'_>]>,
        mistakes: &mut Mistakes,
    ) -> Vec<usize> {
        let mut checker = Checker {
            graph: self,
            consumers: consumers.unwrap_or_default(),
            askers: HashMap::new(),
            settled: HashSet::new(),
            mistakes,
        };
        let included = checker.search();
        if consumers.is_some() {
            checker.check_unasked_interfaces(&included);
        }
        // A cycle through a `Scoped<T>` is allowed, so only eager edges are searched for cycles. Outside such a cycle,
        // the services behind a `Scoped<T>` should still start before its holder, so the search begins in that order.
        let preferred = self.reach(included);
        dependencies_first(
            self.nodes.len(),
            preferred,
            |node| eager(self.links(node)),
            |mut ring| {
                let first = ring
                    .iter()
                    .enumerate()
                    .min_by_key(|(_, node)| **node)
                    .map_or(0, |(index, _)| index);
                ring.rotate_left(first);
                let names: Vec<_> =
                    ring.iter().chain(&ring[..1]).map(|&node| self.name(node)).collect();
                let message =
                    format!("these services depend on each other: {}", names.join(" -> "));
                mistakes.add_at(self.component(ring[0]).location, message);
            },
        )
    }

    pub(super) fn name(&self, node: usize) -> String {
        self.component(node).key.to_string()
    }
}

impl Checker<'_> {
    /// Checks every reachable link breadth-first, and returns the nodes reached. It starts from the consumers, so that
    /// the dependency chain in an error begins at a route.
    fn search(&mut self) -> Vec<usize> {
        let mut pending: VecDeque<_> = (0..self.consumers.len()).map(Asker::Consumer).collect();
        let mut roots = self.graph.roots().filter(|_| self.graph.builds_roots);
        loop {
            let asker = match pending.pop_front() {
                Some(asker) => asker,
                None => {
                    let Some(root) = roots.find(|root| !self.askers.contains_key(root)) else {
                        break;
                    };
                    self.askers.insert(root, None);
                    Asker::Service(root)
                }
            };
            let (links, has_scope) = match asker {
                Asker::Consumer(index) => {
                    (self.consumers[index].links, self.consumers[index].has_scope)
                }
                Asker::Service(node) => (
                    self.graph.links(node),
                    self.graph.component(node).lifetime() != Lifetime::Singleton,
                ),
            };
            for link in links {
                self.check_providers(asker, link);
                if !has_scope && self.graph.needs_scope(link) {
                    self.report_captive(asker, link);
                } else if has_scope && link.dependency.want == Want::Tracker {
                    let name = self.name(asker);
                    let message = format!(
                        "`{name}` is no singleton, so it cannot have a `Tracker`\nask a singleton to spawn the work"
                    );
                    self.mistakes.add_at(link.dependency.location, message);
                }
            }
            if let Asker::Service(node) = asker
                && !has_scope
                && self.graph.component(node).completes_scope()
            {
                let name = self.name(asker);
                let message = format!(
                    "`{name}` is a singleton, so its `complete_scope` would never run\nmark it `#[service(scoped)]`"
                );
                self.mistakes.add_at(self.graph.component(node).location, message);
            }
            for node in reachable(links) {
                self.askers.entry(node).or_insert_with(|| {
                    pending.push_back(Asker::Service(node));
                    Some(asker)
                });
            }
        }
        let mut included: Vec<_> = self.askers.keys().copied().collect();
        included.sort_unstable();
        included
    }

    fn check_providers(&mut self, asker: Asker, link: &Link) {
        let key = link.dependency.key;
        let message = match (link.dependency.want, link.bindings.len()) {
            (Want::One | Want::Scoped, 0) => {
                let fix = match self.graph.elsewhere.get(&key) {
                    Some(group) => {
                        format!("it is in the group \"{group}\", which is not being built")
                    }
                    None => "mark it `#[service]`, name it in a service's `provides`, or give it \
                             to the builder with `.instance(..)`"
                        .to_owned(),
                };
                format!(
                    "no service provides `{key}`, needed by {} -> {key}\n{fix}",
                    self.chain(asker)
                )
            }
            (Want::One | Want::Scoped | Want::Optional, 2..) => {
                self.settled.insert(key);
                format!("`{}` asks for one `{key}`, but {}", self.name(asker), self.several(key))
            }
            (Want::All, _) => {
                self.settled.insert(key);
                return;
            }
            _ => return,
        };
        self.mistakes.add_at(link.dependency.location, message);
    }

    fn check_unasked_interfaces(&mut self, included: &[usize]) {
        let mut offered = HashSet::new();
        for component in included.iter().map(|&node| self.graph.component(node)) {
            for key in component.offers.iter().map(|offer| offer.key) {
                if !offered.insert(key) && self.settled.insert(key) {
                    let message =
                        format!("nothing asks for every `{key}`, but {}", self.several(key));
                    self.mistakes.add_at(component.location, message);
                }
            }
        }
    }

    fn several(&self, key: Key) -> String {
        let providers = self.graph.providers(key).iter().map(|binding| {
            let component = self.graph.component(binding.node);
            format!("`{}` ({})", component.key, component.location)
        });
        let providers = providers.collect::<Vec<_>>().join(", ");
        format!(
            "several services provide it: {providers}\nkeep one, choose one with `.bind::<{key}, _>()`, or ask for `Vec<Arc<{key}>>`"
        )
    }

    /// Reports a captive dependency: `asker` lives as long as the app, but `link` needs a request's or a job's scope.
    fn report_captive(&mut self, asker: Asker, link: &Link) {
        let holder = self.name(asker);
        let (mut chain, mut step) = (vec![holder.clone()], Some(link));
        // Follow transients down to the dependency that needs a scope. The length limit ends the loop if there is a
        // cycle.
        while let Some(link) = step.take().filter(|_| chain.len() <= self.graph.nodes.len() + 1) {
            let mut nodes = link.bindings.iter().map(|binding| binding.node);
            let Some(node) = nodes.find(|&node| self.graph.nodes[node].needs_scope) else {
                chain.push(match link.dependency.want {
                    Want::Local => format!("Local<{}>", link.dependency.key),
                    _ => link.dependency.key.to_string(),
                });
                break;
            };
            chain.push(self.graph.name(node));
            if self.graph.component(node).lifetime() == Lifetime::Transient {
                step = self.graph.links(node).iter().find(|link| self.graph.needs_scope(link));
            }
        }
        let fix = if link.dependency.want.is_contextual() {
            "take it as an argument of an action, or in a scoped service".to_owned()
        } else {
            format!(
                "ask for `Scoped<{0}>`, or take `Service<{0}>` in an action",
                link.dependency.key
            )
        };
        let message = format!(
            "`{holder}` lives as long as the app, so it cannot hold what belongs to one request: {}\n{fix}",
            chain.join(" -> ")
        );
        self.mistakes.add_at(link.dependency.location, message);
    }

    fn name(&self, asker: Asker) -> String {
        match asker {
            Asker::Consumer(index) => self.consumers[index].name.clone(),
            Asker::Service(node) => self.graph.name(node),
        }
    }

    fn chain(&self, asker: Asker) -> String {
        let askers = std::iter::successors(Some(asker), |asker| match asker {
            Asker::Service(node) => self.askers[node],
            Asker::Consumer(_) => None,
        });
        let mut names: Vec<_> = askers.map(|asker| self.name(asker)).collect();
        names.reverse();
        names.join(" -> ")
    }
}
