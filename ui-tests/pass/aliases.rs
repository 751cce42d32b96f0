#![deny(warnings)]

use lily::{Json as Body, controller as resource, service};

type Shared<T> = std::sync::Arc<T>;
type Id = u64;
type Asked = lily::Request;
type Answer<T> = lily::Result<Body<T>>;
type Front = Orders;

#[service]
struct Store;

struct Orders;

#[resource("/orders")]
impl Front {
    fn new(_: Shared<Store>) -> Result<Front, std::io::Error> {
        Ok(Self)
    }

    #[lily::put("/{id}")]
    #[lily::timeout("1s")]
    async fn replace(&self, id: Id, _request: &Asked, Body(body): Body<Id>, _own: Option<lily::Local<Self>>) -> Answer<Id> {
        Ok(Body(id + body))
    }
}

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["PUT /orders/{id} -> Orders::replace"]);
    app.close().await?;
    Ok(())
}
