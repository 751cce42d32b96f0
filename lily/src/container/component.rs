//! `Component`, the type-erased description of a service, controller, guard or middleware that the macros generate.

use std::any::Any;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::hooks::{Dispose, Hooks};
use super::{Arguments, Dependency, Key, Mention, Run};
use crate::error::{Error, Location, Result};
use crate::settings::{Settings, Sources};
use crate::support::sync::BoxFuture;

/// A constructed component, type-erased.
pub(crate) type Instance = Arc<dyn Any + Send + Sync>;

/// Downcasts an instance to `T`. An instance that the caller supplied is an `Arc<T>` inside the `Arc`, because `T` may
/// be unsized.
pub(crate) fn concrete<T: Send + Sync + 'static>(instance: Instance) -> Arc<T> {
    instance.downcast().unwrap_or_else(supplied)
}

pub(super) fn supplied<T: ?Sized + 'static>(instance: Instance) -> Arc<T> {
    Arc::clone(instance.downcast_ref().expect("an instance is cast only to its component's type"))
}

/// How long a service lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// One for the container.
    Singleton,
    /// One for each request or job.
    Scoped,
    /// One for each use.
    Transient,
}

/// Which macro made a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `#[service]` or `#[config]`.
    Service(Lifetime),
    /// `#[controller]`.
    Controller,
    /// `#[guard]` or `#[middleware]`.
    Policy,
}

/// What a constructor returns: the component, or the future of an async `new`.
pub enum Built {
    /// From fields or a plain `new`.
    Now(Instance),
    /// From an async `new`, whose arguments are already taken.
    Later(BoxFuture<'static, Result<Instance>>),
}

/// What `new` may return.
#[diagnostic::on_unimplemented(
    message = "`new` must return `Self`, or a `Result<Self, E>` whose error converts into `lily::Error`",
    label = "Lily calls this to construct `{T}`"
)]
pub trait Constructed<T> {
    #[doc(hidden)]
    fn into_result(self) -> Result<T>;
}

#[diagnostic::do_not_recommend]
impl<T> Constructed<T> for T {
    fn into_result(self) -> Result<T> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T, E: Into<Error>> Constructed<T> for Result<T, E> {
    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)
    }
}

/// A type that has a constructor, from one of Lily's macros.
#[diagnostic::on_unimplemented(
    message = "Lily has no constructor for `{Self}`",
    label = "Lily must construct this",
    note = "put `#[controller]`, `#[guard]` or `#[middleware]` on the struct `{Self}` to inject its fields, or on an impl with a `new` to inject its arguments"
)]
pub trait Injectable {
    #[doc(hidden)]
    fn component() -> Component;
}

/// Implemented by the macro on a struct, or by an annotated impl with a `new`. A type with both gets a conflicting-impl
/// error, in which this trait's name explains the rule.
pub trait OneConstructorPerType {
    #[doc(hidden)]
    fn describe() -> Component;
}

#[diagnostic::do_not_recommend]
impl<T: OneConstructorPerType> Injectable for T {
    fn component() -> Component {
        T::describe()
    }
}

/// One annotated type, as linked into the program.
pub struct Registration(pub fn() -> Component);

inventory::collect!(Registration);

/// Every component in the program, in the order of their places in the source.
pub(crate) fn registered() -> Vec<Component> {
    let mut components: Vec<_> = inventory::iter::<Registration>().map(|entry| entry.0()).collect();
    components.sort_by_key(|component| (component.location, component.key.path));
    components
}

pub(super) type Constructor = Arc<dyn Fn(&mut Arguments<'_>) -> Result<Built> + Send + Sync>;

/// Turns an instance into an `Arc<T>`.
pub(super) struct Cast<T: ?Sized>(pub(super) fn(Instance) -> Arc<T>);

/// A type by which a service can be injected, with the `Cast` to that type.
#[derive(Clone)]
pub(super) struct Offer {
    pub(super) key: Key,
    pub(super) cast: Arc<dyn Any + Send + Sync>,
}

impl Offer {
    pub(super) fn new<T: ?Sized + 'static>(cast: fn(Instance) -> Arc<T>) -> Self {
        Self { key: Key::of::<T>(), cast: Arc::new(Cast(cast)) }
    }
}

/// The table behind a `#[config]` type, and how to read it.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(super) read: fn(&Sources, &str) -> Result<Instance, String>,
}

/// All that the container knows of one annotated type.
#[derive(Clone)]
pub struct Component {
    pub(crate) key: Key,
    pub(crate) role: Role,
    pub(crate) location: Location,
    pub(crate) group: Option<&'static str>,
    pub(crate) sets: Vec<Key>,
    pub(crate) run: Option<Run>,
    pub(crate) table: Option<Table>,
    /// Built only if something that is built needs it.
    pub(super) on_demand: bool,
    /// Defined by a library, so a failure to start is reported at the application code that depends on it.
    pub(crate) is_library: bool,
    /// A background service that is `on_demand`, and runs if it was built.
    pub(crate) runs_if_built: bool,
    pub(super) is_async: bool,
    pub(super) dependencies: Vec<Dependency>,
    /// The generic services among the dependencies.
    pub(super) mentions: Vec<Mention>,
    pub(super) constructor: Constructor,
    pub(super) offers: Vec<Offer>,
    pub(super) hooks: Option<Hooks>,
}

impl Component {
    /// A component with no dependencies, which cannot yet be injected as any type.
    pub fn new(
        key: Key,
        role: Role,
        location: Location,
        constructor: fn(&mut Arguments<'_>) -> Result<Built>,
    ) -> Self {
        Self::with_constructor(key, role, location, Arc::new(constructor))
    }

    pub(super) fn with_constructor(
        key: Key,
        role: Role,
        location: Location,
        constructor: Constructor,
    ) -> Self {
        Self {
            key,
            role,
            location,
            group: None,
            sets: Vec::new(),
            run: None,
            table: None,
            on_demand: false,
            is_library: false,
            runs_if_built: false,
            is_async: false,
            dependencies: Vec::new(),
            mentions: Vec::new(),
            constructor,
            offers: Vec::new(),
            hooks: None,
        }
    }

    /// A `#[config]` singleton. `Configuration::plan` reads it from its table before any constructor runs, so its own
    /// constructor only returns an error.
    pub(crate) fn config<T>(name: &'static str, location: Location, is_library: bool) -> Self
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let role = Role::Service(Lifetime::Singleton);
        let unread = |_: &mut Arguments<'_>| Err(Error::internal("its table was not read"));
        let read = |sources: &Sources, name: &str| Ok(Arc::new(sources.table::<T>(name)?) as _);
        let mut component = Self::new(Key::of::<T>(), role, location, unread);
        (component.table, component.is_library) = (Some(Table { name, read }), is_library);
        component.on_demand().provides(concrete::<T>);
        component
    }

    /// Lily's own settings, for a service that asks for them.
    pub(super) fn settings(settings: &Settings) -> Self {
        let (role, settings) = (Role::Service(Lifetime::Singleton), Arc::new(settings.clone()));
        let share: Constructor = Arc::new(move |_| Ok(Built::Now(Arc::clone(&settings) as _)));
        let mut component =
            Self::with_constructor(Key::of::<Settings>(), role, Location::here(), share);
        component.on_demand().provides(concrete::<Settings>);
        component
    }

    /// Adds the constructor's next argument.
    pub fn needs(&mut self, dependency: Dependency, mention: Mention) -> &mut Self {
        self.dependencies.push(dependency);
        self.mentions.extend(mention.generic.map(|_| mention));
        self
    }

    /// Makes the one dependency a second service of its type, which `table` configures.
    pub fn wraps_table(&mut self, table: &'static str) -> &mut Self {
        self.dependencies.iter_mut().for_each(|it| it.key = it.key.with_table(Some(table)));
        self
    }

    /// Sets a factory's `check = ..`.
    pub fn checks_with(&mut self, check: Run) -> &mut Self {
        self.hooks.get_or_insert(Hooks::NONE).check = check;
        self
    }

    /// Sets a factory's `dispose = ..`.
    pub fn disposes_with(&mut self, dispose: Dispose) -> &mut Self {
        self.hooks.get_or_insert(Hooks::NONE).dispose = dispose;
        self
    }

    /// Lets the service be asked for as `Arc<T>`.
    pub fn provides<T: ?Sized + 'static>(&mut self, cast: fn(Instance) -> Arc<T>) -> &mut Self {
        self.offers.push(Offer::new(cast));
        self
    }

    /// Declares that the guard or middleware inserts a `Local<T>`.
    pub fn sets<T: Send + Sync + 'static>(&mut self) -> &mut Self {
        self.sets.push(Key::of::<T>());
        self
    }

    /// Puts the component in a group.
    pub fn group(&mut self, group: &'static str) -> &mut Self {
        self.group = Some(group);
        self
    }

    /// Marks a constructor that returns [`Built::Later`].
    pub fn is_async(&mut self) -> &mut Self {
        self.is_async = true;
        self
    }

    /// Builds the service only if something needs it.
    pub fn on_demand(&mut self) -> &mut Self {
        self.on_demand = true;
        self
    }

    /// Marks a library's service, which is built only if something needs it.
    pub fn library(&mut self) -> &mut Self {
        self.is_library = true;
        self.on_demand()
    }

    /// Sets the `ServiceTrait` methods that a [`Probe`](crate::support::probe::Probe) found, if any.
    pub fn hooks(&mut self, hooks: Option<Hooks>) -> &mut Self {
        self.hooks = hooks;
        self
    }

    /// Makes the service a background service, with the `run` that a [`Probe`](crate::support::probe::Probe) found.
    pub fn background(&mut self, run: Option<Run>) -> &mut Self {
        self.run = run;
        self
    }

    pub(super) fn completes_scope(&self) -> bool {
        self.hooks.is_some_and(|hooks| (hooks.has_complete_scope)())
    }

    /// Controllers, guards and middleware live as long as singletons do.
    pub(super) fn lifetime(&self) -> Lifetime {
        match self.role {
            Role::Service(lifetime) => lifetime,
            Role::Controller | Role::Policy => Lifetime::Singleton,
        }
    }
}
