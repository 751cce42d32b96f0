//! A gRPC service beside a controller, behind the same guard.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use lily::Mounted;
use lily::prelude::*;
use tonic::{Code, Streaming};

use self::proto::greeter_server::{Greeter, GreeterServer};
use self::proto::{Greeting, Guest};

#[allow(unreachable_pub)]
mod proto {
    tonic::include_proto!("greeter");
}

struct User(&'static str);

#[guard(sets = User)]
struct SignedIn;

impl Guard for SignedIn {
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        if request.headers().get("authorization").is_none_or(|token| token != "Bearer demo") {
            return Err(Error::unauthorized("Send a bearer token."));
        }
        request.local_mut().insert(User("demo"));
        Ok(())
    }
}

/// One for each request, so it has the request's user and signal.
#[service(scoped)]
#[derive(Clone)]
struct Host {
    user: Local<User>,
    cancellation: ExecutionCancellation,
}

impl Host {
    fn text(&self, name: &str) -> String {
        format!("Hello, {name}, from {}!", self.user.0)
    }

    async fn welcome(self, guest: Guest) -> tonic::Result<Greeting> {
        if guest.name.is_empty() {
            return Err(tonic::Status::new(Code::InvalidArgument, "The guest has no name."));
        }
        let pause = lily::tokio::time::sleep(Duration::from_millis(guest.pause_ms.into()));
        // Lily gives the client the signal's own reason in place of this status.
        self.cancellation.run(pause).await.map_err(|_| tonic::Status::cancelled(""))?;
        Ok(Greeting { text: self.text(&guest.name) })
    }
}

type Greetings = BoxStream<'static, tonic::Result<Greeting>>;

#[tonic::async_trait]
impl Greeter for Host {
    type GreetEachStream = Greetings;
    type RepeatStream = Greetings;

    async fn greet(
        &self,
        request: tonic::Request<Guest>,
    ) -> tonic::Result<tonic::Response<Greeting>> {
        Ok(self.clone().welcome(request.into_inner()).await?.into())
    }

    async fn greet_each(
        &self,
        request: tonic::Request<Streaming<Guest>>,
    ) -> tonic::Result<tonic::Response<Greetings>> {
        let host = self.clone();
        let greetings = futures_util::TryStreamExt::and_then(request.into_inner(), move |guest| {
            host.clone().welcome(guest)
        });
        Ok(greetings.boxed().into())
    }

    async fn repeat(
        &self,
        request: tonic::Request<Guest>,
    ) -> tonic::Result<tonic::Response<Greetings>> {
        let (host, guest) = (self.clone(), request.into_inner());
        let times = if guest.times == 0 { usize::MAX } else { guest.times as usize };
        Ok(stream::repeat(guest)
            .take(times)
            .then(move |guest| host.clone().welcome(guest))
            .boxed()
            .into())
    }
}

#[controller]
struct Rest;

#[controller("/greetings")]
impl Rest {
    #[get("/{name}")]
    async fn greet(&self, name: String, host: Service<Host>) -> String {
        host.text(&name)
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let grpc = Mounted::injected(GreeterServer::<Host>::from_arc).grpc();
    let builder = AppBuilder::from_config()
        .tls_disabled()
        .guard::<SignedIn>()
        .handler("/greeter.Greeter", grpc);
    Ok(builder.build().await?.start().await?)
}
