//! The types that a constructor can have injected, and how each is resolved.

use std::slice;
use std::sync::Arc;

use super::scope::{Created, ScopeContext};
use super::{Binding, Instance, Instances, Key, Link, Local, Recipe, Scoped, Tracker};
use crate::error::{Error, Location, Result};
use crate::runtime::cancellation::ExecutionCancellation;

/// The form of a dependency: `Arc<T>`, `Option<Arc<T>>`, `Vec<Arc<T>>`, or the type that the variant names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    One,
    Optional,
    All,
    /// A handle that constructs the service later, in a request's or a job's scope.
    Scoped,
    Local,
    Cancellation,
    Tracker,
}

impl Want {
    /// Whether the providers must exist before the dependant can be constructed.
    pub(super) fn is_eager(self) -> bool {
        matches!(self, Self::One | Self::Optional | Self::All)
    }

    /// Whether the value comes from the request or job, and not from a service.
    pub(super) fn is_contextual(self) -> bool {
        matches!(self, Self::Local | Self::Cancellation)
    }
}

/// One field or argument that is to be injected.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub(crate) want: Want,
    pub(crate) key: Key,
    pub(crate) location: Location,
}

impl Dependency {
    pub(crate) fn on<T: ?Sized + 'static>(want: Want, location: Location) -> Self {
        Self { want, key: Key::of::<T>(), location }
    }
}

/// A type that a constructor can ask for.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be injected",
    label = "Lily fills in every field, and every argument of `new`",
    note = "ask for a service as `Arc<T>`, `Arc<dyn Trait>`, `Option<Arc<T>>`, `Vec<Arc<dyn Trait>>` or `Scoped<T>`",
    note = "mark a field that is no service with `#[init]` for its default, or `#[init(value)]`"
)]
pub trait Inject: Sized {
    #[doc(hidden)]
    fn dependency(location: Location) -> Dependency;
    #[doc(hidden)]
    fn take(arguments: &mut Arguments<'_>) -> Result<Self>;
}

/// Hands a constructor its dependencies, in the order that it declared them.
pub struct Arguments<'a> {
    pub(super) instances: &'a Arc<Instances>,
    pub(super) owner: &'a Recipe,
    pub(super) links: slice::Iter<'a, Link>,
    pub(super) scope: &'a mut Vec<Created>,
    pub(super) context: Option<ScopeContext<'a>>,
    /// The dependencies whose construction is async. They are made first, because injection itself is synchronous.
    pub(super) awaited: std::vec::IntoIter<Instance>,
}

impl<'a> Arguments<'a> {
    fn next_link(&mut self) -> &'a Link {
        self.links.next().expect("a constructor takes only the arguments that it declared")
    }

    fn service<T: ?Sized + 'static>(&mut self, binding: &Binding) -> Result<Arc<T>> {
        let instance = if self.instances.graph.nodes[binding.node].is_awaited {
            self.awaited.next().expect("awaited dependencies are made before their dependant")
        } else {
            self.instances.make_now(binding.node, self.scope, self.context)?
        };
        Ok(binding.cast(instance))
    }

    fn context(&self) -> ScopeContext<'a> {
        self.context.expect("the checks let only scoped services ask for their scope's context")
    }
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized + 'static> Inject for Arc<T> {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<T>(Want::One, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        let link = arguments.next_link();
        arguments.service(&link.bindings[0])
    }
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized + 'static> Inject for Option<Arc<T>> {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<T>(Want::Optional, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        let link = arguments.next_link();
        link.bindings.first().map(|binding| arguments.service(binding)).transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized + 'static> Inject for Vec<Arc<T>> {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<T>(Want::All, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        let link = arguments.next_link();
        link.bindings.iter().map(|binding| arguments.service(binding)).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized + 'static> Inject for Scoped<T> {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<T>(Want::Scoped, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        let link = arguments.next_link();
        Ok(Self::new(arguments.instances, link.bindings[0].clone()))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> Inject for Local<T> {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<T>(Want::Local, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        arguments.next_link();
        arguments.context().locals.share().ok_or_else(|| {
            Error::internal(format!(
                "a scoped service needs a `Local<{}>` that its scope does not have: a guard inserts \
                 it for a request, and `with_local` supplies it for a job",
                Key::of::<T>()
            ))
        })
    }
}

#[diagnostic::do_not_recommend]
impl Inject for ExecutionCancellation {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<Self>(Want::Cancellation, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        arguments.next_link();
        Ok(arguments.context().cancellation.clone())
    }
}

#[diagnostic::do_not_recommend]
impl Inject for Tracker {
    fn dependency(location: Location) -> Dependency {
        Dependency::on::<Self>(Want::Tracker, location)
    }

    fn take(arguments: &mut Arguments<'_>) -> Result<Self> {
        arguments.next_link();
        Ok(Self::new(arguments.instances, arguments.owner))
    }
}
