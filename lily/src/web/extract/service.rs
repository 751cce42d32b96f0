//! The `Service` extractor, which resolves a service in the request's scope.

use std::ops::Deref;
use std::sync::Arc;

use super::{FromRequest, Needs};
use crate::container::{Component, Generic, Key, Link, Want};
use crate::error::{Error, Result};
use crate::web::request::Request;

/// A service of any lifetime, from the request's scope: a shared pointer to it.
///
/// A scoped service is not disposed until the response, its body stream and the request's helper tasks have ended, so
/// it may be moved into that stream or those tasks.
///
/// ```
/// use lily::prelude::*;
///
/// #[service(scoped)]
/// struct Basket {
///     #[init]
///     lines: Vec<String>,
/// }
///
/// async fn count(basket: Service<Basket>) -> String {
///     basket.lines.len().to_string()
/// }
/// ```
#[derive(Debug)]
pub struct Service<T: ?Sized>(Arc<T>);

impl<T: ?Sized> Service<T> {
    /// Wraps a service, for calling an action from a unit test.
    pub fn new(service: Arc<T>) -> Self {
        Self(service)
    }

    /// The pointer inside.
    pub fn into_arc(this: Self) -> Arc<T> {
        this.0
    }
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized + Send + Sync + 'static> FromRequest for Service<T> {
    fn declare(needs: &mut Needs) {
        needs.add::<T>(Want::One);
    }

    async fn from_request(request: &mut Request) -> Result<Self> {
        let key = Key::of::<T>();
        let is_declared =
            |link: &&Link| link.dependency.key == key && link.dependency.want == Want::One;
        let Some(link) = request.endpoint().needs.iter().find(is_declared) else {
            return Err(Error::internal(format!(
                "`Service<{key}>` was taken without declaring it: call its `declare` in your own, or give it to \
                 `Request::builder` with `.instance(..)`"
            )));
        };
        let binding = &link.bindings[0];
        Ok(Self(binding.cast(request.resolve(binding).await?)))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Generic> Generic for Service<T> {
    type Target = T::Target;

    fn instantiate() -> Component {
        T::instantiate()
    }
}

impl<T: ?Sized> Clone for Service<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: ?Sized> Deref for Service<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
