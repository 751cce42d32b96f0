//! Applies `.instance(..)`, `.replace(..)` and `.bind()` to the registered services, before they are linked into a graph.

use std::sync::Arc;

use super::component::{Constructor, Offer, supplied};
use super::{Built, Component, Instance, Key, Lifetime, Role};
use crate::error::{Location, Mistakes};

/// A value or a factory that the caller supplies, in place of a service or as a service of another crate's type.
#[derive(Clone)]
pub(super) struct Replacement {
    pub(super) offer: Offer,
    pub(super) location: Location,
    make: Arc<dyn Fn() -> Instance + Send + Sync>,
    /// True for `.instance(..)`, a single shared value. False for `.replace(..)`, a factory that keeps the replaced
    /// service's lifetime.
    pub(super) is_instance: bool,
}

impl Replacement {
    #[track_caller]
    pub(super) fn new<T: ?Sized + Send + Sync + 'static>(
        is_instance: bool,
        make: impl Fn() -> Arc<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            offer: Offer::new(supplied::<T>),
            location: Location::here(),
            make: Arc::new(move || Arc::new(make())),
            is_instance,
        }
    }

    /// The value, if this replaces `T`.
    pub(super) fn value<T: 'static>(&self) -> Option<Arc<T>> {
        (self.offer.key == Key::of::<T>()).then(|| supplied((self.make)()))
    }

    pub(super) fn apply(&self, services: &mut Vec<Component>, mistakes: &mut Mistakes) {
        let key = self.offer.key;
        let provides = |service: &Component| service.offers.iter().any(|offer| offer.key == key);
        let replaced = services.iter().find(|service| provides(service)).map(Component::lifetime);
        match replaced {
            Some(Lifetime::Scoped) if self.is_instance => mistakes.add_at(
                self.location,
                format!(
                    "`{key}` is scoped, so one instance cannot stand for it\n\
                     use `.replace(|| ..)`, which makes one for each scope"
                ),
            ),
            None if !self.is_instance => {
                mistakes.add_at(
                    self.location,
                    format!("no service provides `{key}`, so none can be replaced"),
                );
            }
            _ => {}
        }
        let role =
            Role::Service(replaced.filter(|_| !self.is_instance).unwrap_or(Lifetime::Singleton));
        let make = Arc::clone(&self.make);
        let constructor: Constructor = Arc::new(move |_| Ok(Built::Now(make())));
        let mut stand_in = Component::with_constructor(key, role, self.location, constructor);

        if let Some(service) = services.iter_mut().find(|service| service.key == key) {
            // The concrete type is replaced, so the interfaces that it provides resolve to the replacement too.
            stand_in.offers = std::mem::take(&mut service.offers);
            (stand_in.group, stand_in.on_demand) = (service.group, true);
            *service = stand_in;
            return;
        }
        for service in services.iter_mut().filter(|service| provides(service)) {
            service.offers.retain(|offer| offer.key != key);
            service.on_demand = true;
        }
        stand_in.offers.push(self.offer.clone());
        stand_in.on_demand = true;
        services.push(stand_in);
    }
}

/// From `.bind::<Interface, Provider>()`.
pub(super) struct Choice {
    pub(super) interface: Key,
    pub(super) provider: Key,
    pub(super) location: Location,
}

impl Choice {
    pub(super) fn apply(&self, services: &mut [Component], mistakes: &mut Mistakes) {
        let Self { interface, provider, location } = *self;
        let provides =
            |service: &&mut Component| service.offers.iter().any(|it| it.key == interface);
        let (chosen, others): (Vec<_>, Vec<_>) =
            services.iter_mut().filter(provides).partition(|service| service.key == provider);
        if chosen.is_empty() {
            let message = format!(
                "`{provider}` does not provide `{interface}`, so it cannot be bound to it\n\
                 mark it `#[service(provides = {interface})]`, in no group or in the one that is being built"
            );
            return mistakes.add_at(location, message);
        }
        for service in others {
            service.offers.retain(|offer| offer.key != interface);
            (service.on_demand, service.runs_if_built) = (true, true);
        }
    }
}
