//! A tower service as the handler of a prefix.

use std::sync::Arc;
use std::time::Duration;

use lily::integration::{Conventions, Handler};
use lily::{Error, FromRequest, Needs, Request, Response, Result, Service};

use super::upgrade::Upgrade;
use super::{HttpService, call, convert, grpc};
use crate::support::syntax::with_path;

/// A tower service with the options that [`AppBuilder::mount`](lily::AppBuilder::mount) lacks. Give it to
/// [`AppBuilder::handler`](lily::AppBuilder::handler).
pub struct Mounted<M> {
    make: M,
    timeout: Option<Duration>,
    serves_grpc: bool,
}

/// Gives the tower service for one request.
pub trait Make: Send + Sync + 'static {
    fn declare(_: &mut Needs) {}

    fn make(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<impl HttpService + use<Self>>> + Send;
}

pub struct Given<S>(S);

impl<S: HttpService> Make for Given<S> {
    async fn make(&self, _: &mut Request) -> Result<impl HttpService + use<S>> {
        Ok(self.0.clone())
    }
}

pub struct Injected<T, S>(fn(Arc<T>) -> S);

impl<T: Send + Sync + 'static, S: HttpService> Make for Injected<T, S> {
    fn declare(needs: &mut Needs) {
        Service::<T>::declare(needs);
    }

    async fn make(&self, request: &mut Request) -> Result<impl HttpService + use<T, S>> {
        Ok(self.0(Service::into_arc(Service::from_request(request).await?)))
    }
}

impl<S: HttpService> Mounted<Given<S>> {
    /// Mounts this service.
    pub fn new(service: S) -> Self {
        Self { make: Given(service), timeout: None, serves_grpc: false }
    }
}

impl<T: Send + Sync + 'static, S: HttpService> Mounted<Injected<T, S>> {
    /// For each request, takes the `#[service]` `T` of any lifetime, and makes the tower service of it with `make`. With
    /// tonic, that is the generated server's `from_arc`.
    pub fn injected(make: fn(Arc<T>) -> S) -> Self {
        Self { make: Injected(make), timeout: None, serves_grpc: false }
    }
}

impl<M> Mounted<M> {
    /// Gives its requests this timeout in place of `request.timeout`.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Says that the service speaks gRPC. A call then has its `grpc-timeout`, is cancelled when its client resets it, and
    /// gets each refusal as a gRPC status.
    #[must_use]
    pub fn grpc(self) -> Self {
        Self { serves_grpc: true, ..self }
    }
}

impl<M: Make> Handler for Mounted<M> {
    fn name(&self) -> String {
        "a mounted service".to_owned()
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    fn conventions(&self) -> Option<&'static dyn Conventions> {
        Some(if self.serves_grpc { &grpc::Calls } else { &grpc::Statuses })
    }

    fn declare(needs: &mut Needs) {
        M::declare(needs);
    }

    async fn handle(&self, request: &mut Request) -> Result<Response> {
        let (service, is_grpc) =
            (self.make.make(request).await?, self.serves_grpc && grpc::is_call(request));
        let path = match request.path_below_mount() {
            "" => "/",
            // The prefix is the service's name, which a gRPC server expects to see.
            method if is_grpc && !method[1..].contains('/') => request.uri().path(),
            below => below,
        };
        let uri = with_path(request.uri(), path)
            .ok_or_else(|| Error::bad_request("The target has no path."))?;
        let mut outgoing = convert::request(request)?;
        *outgoing.uri_mut() = uri;
        outgoing.extensions_mut().insert(request.local().clone());
        if is_grpc {
            return grpc::call(service, outgoing, request.cancellation()).await;
        }
        if !Upgrade::is_asked_for(request)? {
            return grpc::judge_other(request, call(service, outgoing).await?);
        }
        let upgrade = Upgrade::offer(outgoing.extensions_mut()).await?;
        Ok(upgrade.follow(call(service, outgoing).await?))
    }
}

impl<M> std::fmt::Debug for Mounted<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mounted").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
