//! Draws the graph as a Mermaid flowchart.

use std::collections::HashSet;

use super::{Consumer, Graph, Lifetime, Link};

impl Graph {
    /// Services are boxes, and `consumers` have round ends. A dotted arrow is a `Scoped<T>`, which constructs later.
    pub(crate) fn mermaid(&self, services: &[usize], consumers: &[Consumer<'_>]) -> String {
        let mut lines = vec!["flowchart LR".to_owned()];
        // Numbered in the order of the source, and not by node, so that unrelated services do not renumber them.
        let mut services = services.to_vec();
        services.sort_unstable();
        let id = |node| format!("s{}", services.binary_search(&node).unwrap_or_default());
        let arrows = |from: String, links: &[Link]| -> Vec<_> {
            let bindings =
                links.iter().flat_map(|link| link.bindings.iter().map(move |it| (link, it.node)));
            let arrow = |link: &Link| if link.dependency.want.is_eager() { "-->" } else { "-.->" };
            bindings.map(|(link, node)| format!("  {from} {} {}", arrow(link), id(node))).collect()
        };
        let drawn =
            consumers.iter().filter(|it| it.links.iter().any(|link| !link.bindings.is_empty()));
        let mut names = Vec::new();
        for consumer in drawn {
            let index =
                names.iter().position(|name| *name == &consumer.name).unwrap_or(names.len());
            names.extend((index == names.len()).then_some(&consumer.name));
            lines.push(format!("  c{index}([\"{}\"])", escape(&consumer.name)));
            lines.extend(arrows(format!("c{index}"), consumer.links));
        }
        for &node in &services {
            let component = self.component(node);
            let kind = match (component.table, component.lifetime()) {
                (Some(table), _) => format!(" [{}]", table.name),
                (_, Lifetime::Scoped) => " (scoped)".to_owned(),
                (_, Lifetime::Transient) => " (transient)".to_owned(),
                _ if component.run.is_some() => " (background)".to_owned(),
                _ => String::new(),
            };
            lines.push(format!("  {}[\"{}{kind}\"]", id(node), escape(&self.name(node))));
            lines.extend(arrows(id(node), self.links(node)));
        }
        let mut seen = HashSet::new();
        lines.into_iter().filter(|line| seen.insert(line.clone())).map(|line| line + "\n").collect()
    }
}

/// Mermaid reads a label as HTML, with its own form of entities.
fn escape(label: &str) -> String {
    label.replace('#', "#35;").replace('<', "#lt;").replace('>', "#gt;").replace('"', "#quot;")
}
