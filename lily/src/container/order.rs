//! Topological sort of the dependency graph, with cycle detection.

/// Lists every node reachable from `roots`, each after the nodes that its edges lead to, and calls `on_cycle` for each
/// cycle found. The search uses an explicit stack, so a long chain cannot overflow the call stack.
pub(super) fn dependencies_first<E: Iterator<Item = usize>>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    edges: impl Fn(usize) -> E,
    mut on_cycle: impl FnMut(Vec<usize>),
) -> Vec<usize> {
    #[derive(Clone, Copy)]
    enum Visit {
        Unseen,
        OnPathAt(usize),
        Listed,
    }

    let mut visits = vec![Visit::Unseen; count];
    let mut path: Vec<(usize, E)> = Vec::new();
    let mut order = Vec::new();
    let mut roots = roots.into_iter();
    loop {
        let next = match path.last_mut() {
            Some((_, edges)) => edges.next(),
            None => roots.next(),
        };
        match next.map(|node| (node, visits[node])) {
            Some((node, Visit::Unseen)) => {
                visits[node] = Visit::OnPathAt(path.len());
                path.push((node, edges(node)));
            }
            Some((_, Visit::OnPathAt(start))) => {
                on_cycle(path[start..].iter().map(|(node, _)| *node).collect());
            }
            Some((_, Visit::Listed)) => {}
            None => {
                let Some((node, _)) = path.pop() else { return order };
                visits[node] = Visit::Listed;
                order.push(node);
            }
        }
    }
}
