#![deny(warnings)]

use lily::prelude::*;

#[service]
struct Present;

#[controller]
struct Builds {
    #[cfg(false)]
    absent: Arc<Undefined>,
    #[cfg(true)]
    _present: Arc<Present>,
}

#[controller("/")]
impl Builds {
    #[cfg(false)]
    #[get("/{id}")]
    #[guard(Undefined)]
    async fn off(&self, id: Undefined, first: Bytes, second: Bytes) {}

    #[get("/{name}")]
    #[cfg(true)]
    #[cfg_attr(true, inline)]
    async fn on(&self, _name: String, #[cfg(false)] absent: Undefined, _body: Bytes) {}
}

#[cfg(false)]
#[controller("/")]
impl Builds {
    #[get("/{other}")]
    async fn also_off(&self, other: String) {}
}

#[lily::main]
async fn main() -> lily::Result<()> {
    let app = lily::AppBuilder::from_config().tls_disabled().build().await?;
    let routes: Vec<_> = app.routes().iter().map(ToString::to_string).collect();
    assert_eq!(routes, ["GET /{name} -> Builds::on"]);
    app.close().await?;
    Ok(())
}
