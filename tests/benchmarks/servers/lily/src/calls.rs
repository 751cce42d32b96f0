//! One call to another service, through `lily::upstream` and through reqwest alone.

use lily::prelude::*;
use lily::upstream::{Upstream, UpstreamConfig};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Greeting {
    message: String,
}

pub fn through_lily(builder: AppBuilder, url: String) -> AppBuilder {
    builder.group("upstream").instance(Arc::new(UpstreamConfig::new(url)))
}

#[controller]
struct Caller(Arc<Upstream>);

#[controller(group = "upstream")]
impl Caller {
    #[get("/json")]
    async fn greet(&self, cancellation: ExecutionCancellation) -> Result<Json<Greeting>> {
        self.0.get("/greetings/{id}").param(4711).send(&cancellation).await?.json().map(Json)
    }
}

pub fn through_reqwest(builder: AppBuilder, url: String) -> AppBuilder {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    builder.group("reqwest").instance(Arc::new((client, url)))
}

#[controller]
struct BareCaller(Arc<(reqwest::Client, String)>);

#[controller(group = "reqwest")]
impl BareCaller {
    #[get("/json")]
    async fn greet(&self) -> Result<Json<Greeting>> {
        let (client, url) = &*self.0;
        let answer = client.get(format!("{url}/greetings/{}", 4711)).send().await?;
        Ok(Json(answer.error_for_status()?.json().await?))
    }
}
