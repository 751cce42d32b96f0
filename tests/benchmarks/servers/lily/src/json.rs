//! The `json` app.

use lily::prelude::*;
use workload::greeting::{GREETING, Greeting};

pub fn configure(builder: AppBuilder) -> AppBuilder {
    builder.group("json")
}

#[controller(group = "json")]
struct Greeter;

#[controller("/json")]
impl Greeter {
    #[get("/")]
    async fn greet(&self) -> Json<Greeting> {
        Json(GREETING)
    }
}
