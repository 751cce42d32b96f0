//! Values attached to a request or a job, looked up by type.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::Instance;

/// A value that a guard or middleware attached to the request: a shared pointer to it.
///
/// An action or a scoped service asks for it by type. The build fails unless a guard or middleware on the route
/// declares it with `sets = T`; ask for `Option<Local<T>>` in an action where it may be absent.
///
/// ```
/// use lily::prelude::*;
///
/// struct Tenant(String);
///
/// async fn whose(tenant: Local<Tenant>) -> String {
///     tenant.0.clone()
/// }
/// ```
#[derive(Debug)]
pub struct Local<T>(Arc<T>);

impl<T> Local<T> {
    /// Wraps a value, for calling an action or a constructor from a unit test.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Local<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The values attached to one request, at most one of each type. They need not be `Clone`.
#[derive(Clone, Default)]
pub struct Locals(Vec<Instance>);

impl Locals {
    /// Attaches a value, in place of any other of its type.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.insert_shared(Arc::new(value));
    }

    pub(crate) fn insert_shared<T: Send + Sync + 'static>(&mut self, value: Arc<T>) {
        self.0.retain(|held| !held.is::<T>());
        self.0.push(value);
    }

    /// The value of this type.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.iter().find_map(|held| held.downcast_ref())
    }

    /// Detaches the value of this type. Existing `Local` handles to it stay valid.
    pub fn remove<T: Send + Sync + 'static>(&mut self) -> Option<Local<T>> {
        let index = self.0.iter().position(|held| held.is::<T>())?;
        self.0.swap_remove(index).downcast().ok().map(Local)
    }

    pub(crate) fn share<T: Send + Sync + 'static>(&self) -> Option<Local<T>> {
        let held = self.0.iter().find(|held| held.is::<T>())?;
        Arc::clone(held).downcast().ok().map(Local)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes one value, so that the caller can drop the values one at a time and catch each destructor's panic.
    pub(crate) fn pop(&mut self) -> Option<Instance> {
        self.0.pop()
    }
}

impl fmt::Debug for Locals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locals").field("len", &self.0.len()).finish()
    }
}
