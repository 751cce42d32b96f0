//! A second service of one kind: `#[service(table = "reporting")] struct Reporting(Arc<Postgres>);`.
//!
//! The inner service and its `#[config]` type are copied under keys that carry the table's name. So the copy is a node
//! of the graph like any other, with its own start, health check and disposal.

use super::{Component, Key};
use crate::error::Mistakes;

/// The tables that `component` reads, itself or through a copy.
pub(super) fn tables_of(component: &Component) -> impl Iterator<Item = &'static str> {
    let copied = component.dependencies.iter().filter_map(|dependency| dependency.key.table);
    component.table.map(|table| table.name).into_iter().chain(copied)
}

/// Adds the copies that dependencies with a table's name ask for.
pub(super) fn copy_for_tables(components: &mut Vec<Component>, mistakes: &mut Mistakes) {
    let dependencies = components.iter().flat_map(|component| &component.dependencies);
    let asked: Vec<_> = dependencies.filter_map(|it| Some((*it, it.key.table?))).collect();
    for (dependency, table) in asked {
        if components.iter().any(|component| component.key == dependency.key) {
            continue;
        }
        match copies(components, dependency.key.with_table(None), table) {
            Ok(copies) => components.extend(copies),
            Err(message) => mistakes.add_at(dependency.location, message),
        }
    }
}

fn copies(
    components: &[Component],
    key: Key,
    table: &'static str,
) -> Result<Vec<Component>, String> {
    let find = |key| components.iter().find(|it| it.key == key);
    let service = find(key)
        .ok_or_else(|| format!("`{key}` is no service, so there cannot be a second one"))?;
    let configs = service.dependencies.iter().filter_map(|dependency| find(dependency.key));
    let [config] = configs.filter(|it| it.table.is_some()).collect::<Vec<_>>()[..] else {
        return Err(format!(
            "`{key}` must take exactly one `#[config]` type, for `table = \"{table}\"` to stand for its table"
        ));
    };
    let [mut service, mut copy] = [service, config].map(|original| {
        let mut copy = original.clone();
        copy.offers.retain(|offer| offer.key == original.key);
        copy.key = original.key.with_table(Some(table));
        copy.offers.iter_mut().for_each(|offer| offer.key = copy.key);
        (copy.on_demand, copy.is_library) = (copy.run.is_none(), true);
        copy
    });
    copy.table.iter_mut().for_each(|own| own.name = table);
    for dependency in service.dependencies.iter_mut().filter(|it| it.key == config.key) {
        dependency.key = copy.key;
    }
    Ok(if find(copy.key).is_some() { vec![service] } else { vec![service, copy] })
}
