//! The apps that each add one thing to a small answer.

use lily::jwt::{Jwt, JwtConfig};
use lily::prelude::*;
use workload::greeting::{GREETING, Greeting};
use workload::launch::Options;
use workload::{catalog, session};

use crate::api::NoFraming;
use crate::json;

pub fn middleware(builder: AppBuilder) -> AppBuilder {
    (0..10).fold(json::configure(builder), |builder, _| builder.middleware::<NoFraming>())
}

#[controller]
struct Leases;

macro_rules! leases {
    ($($lease:ident)*) => {
        $(
            #[service(scoped, group = "scoped")]
            struct $lease(#[init] u64);

            impl ServiceTrait for $lease {
                async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
                    std::hint::black_box(self.0);
                    Ok(())
                }
            }
        )*

        #[controller(group = "scoped")]
        impl Leases {
            #[get("/json")]
            async fn greet(&self, $(_: Service<$lease>),*) -> Json<Greeting> {
                Json(GREETING)
            }
        }
    };
}

leases!(L0 L1 L2 L3 L4 L5 L6 L7 L8 L9);

#[controller]
struct Catalog;

#[controller(group = "compression")]
impl Catalog {
    #[get("/catalog")]
    async fn all(&self) -> &'static str {
        &catalog::TEXT
    }
}

pub fn tokens(builder: AppBuilder, options: &Options) -> AppBuilder {
    let mut config = JwtConfig::new(session::ISSUER, session::AUDIENCE);
    config.public_key = options.public_key();
    config.secret = config.public_key.is_none().then(|| session::SECRET.into());
    builder.instance(Arc::new(config))
}

#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct User(session::Claims);

impl Principal for User {
    fn id(&self) -> &str {
        &self.0.sub
    }
}

#[controller]
struct Me;

#[controller(group = "jwt")]
#[guard(Jwt<User>)]
impl Me {
    #[get("/me")]
    async fn claims(&self, user: Local<User>) -> Result<Response> {
        Json(&user.0).into_response()
    }
}

#[controller(group = "computing")]
struct Computer;

#[controller("/work")]
impl Computer {
    #[get("/{milliseconds}")]
    async fn work(&self, milliseconds: u64) -> &'static str {
        workload::computing::compute(milliseconds)
    }
}
