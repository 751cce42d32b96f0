//! The `json` app.

use actix_web::get;
use actix_web::web::{Json, ServiceConfig};
use workload::greeting::{GREETING, Greeting};

pub fn routes(config: &mut ServiceConfig) {
    config.service(greet);
}

#[get("/json")]
async fn greet() -> Json<Greeting> {
    Json(GREETING)
}
