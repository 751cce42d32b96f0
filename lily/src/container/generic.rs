//! Finds the instantiations of generic services that the program asks for.
//!
//! A generic type cannot register itself. So wherever a field, an argument or an attribute names a type, the macros
//! record a [`Mention`] of it, which is `None` unless the type is a generic component.

use std::sync::Arc;

use super::hooks::Hooks;
use super::{Component, Role, Scoped, ServiceTrait};
use crate::support::probe::Probe;

/// A generic service, guard or middleware with all of its type arguments, or a pointer to one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a generic service",
    note = "a `#[service]` that is not generic is found by itself"
)]
pub trait Generic: 'static {
    /// The type behind any pointers.
    type Target;

    #[doc(hidden)]
    fn instantiate() -> Component;
}

macro_rules! pointers {
    ($($pointer:ident),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Generic> Generic for $pointer<T> {
            type Target = T::Target;

            fn instantiate() -> Component {
                T::instantiate()
            }
        }
    )*};
}

pointers!(Arc, Option, Scoped, Vec);

/// A type as one place in the program names it.
#[derive(Clone, Copy)]
pub struct Mention {
    /// From [`Probe::GENERIC`].
    pub generic: Option<fn() -> Component>,
    /// From [`Probe::GENERIC_HOOKS`]. The service's own macro finds `ServiceTrait` only if all instantiations have it.
    pub hooks: Option<Hooks>,
}

impl<T: Generic> Probe<T> {
    /// `T` names a generic component.
    pub const GENERIC: Option<fn() -> Component> = Some(T::instantiate);
}

impl<T: Generic<Target: ServiceTrait>> Probe<T> {
    /// That component implements [`ServiceTrait`].
    pub const GENERIC_HOOKS: Option<Hooks> = Probe::<T::Target>::HOOKS;
}

/// The fallback constants of a [`Probe`] for any other type.
pub trait NotGeneric {
    /// No generic component.
    const GENERIC: Option<fn() -> Component> = None;
    /// No hooks of one.
    const GENERIC_HOOKS: Option<Hooks> = None;
}

impl<T> NotGeneric for Probe<T> {}

/// The types that one controller's actions and attributes name.
pub struct Mentions(pub &'static [Mention]);

inventory::collect!(Mentions);

/// Appends the generic services that are mentioned at any depth, each once. Those in `added` become roots of `group`.
pub(super) fn instantiate(
    components: &mut Vec<Component>,
    added: &[fn() -> Component],
    policies: &[fn() -> Component],
    group: Option<&str>,
) {
    let named = added.iter().chain(policies).map(|&it| Mention { generic: Some(it), hooks: None });
    let mut pending: Vec<_> = named
        .chain(inventory::iter::<Mentions>().flat_map(|mentions| mentions.0).copied())
        .chain(components.iter().flat_map(|component| component.mentions.clone()))
        .collect();
    let mut found = Vec::<Component>::new();
    while let Some(Mention { generic, hooks }) = pending.pop() {
        let Some(mut component) = generic.map(|instantiate| instantiate()) else { continue };
        if let Some(known) = found.iter_mut().find(|known| known.key == component.key) {
            known.hooks = known.hooks.or(hooks);
            continue;
        }
        pending.extend(&component.mentions);
        (component.hooks, component.on_demand) = (component.hooks.or(hooks), true);
        (component.group, component.runs_if_built) = (super::group::registered_name(group), true);
        found.push(component);
    }
    for key in added.iter().map(|instantiate| instantiate().key) {
        for root in found.iter_mut().filter(|component| component.key == key) {
            root.on_demand = false;
        }
    }
    found.retain(|component| matches!(component.role, Role::Service(_)));
    found.sort_by_key(|component| (component.location, component.key.path));
    components.extend(found);
}
