//! An app with typed statuses and its own error shape, for the TypeScript client in `tests/typescript`.

use lily::openapi::OpenApi;
use lily::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, JsonSchema)]
struct Order {
    id: u32,
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Receipt {
    ticket: String,
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Cancellation {
    #[garde(length(min = 3))]
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct Failure {
    code: u16,
    messages: Vec<String>,
}

#[derive(Debug, thiserror::Error, Problem)]
#[error("It has been shipped.")]
#[problem(status = 409)]
struct Shipped;

#[controller]
struct Orders;

#[controller("/v1/orders", "/v2/orders")]
impl Orders {
    #[post("/{id}:cancel")]
    async fn cancel(
        &self,
        id: u32,
        Json(why): Json<Cancellation>,
    ) -> Result<Status<202, Json<Receipt>>, Shipped> {
        if id == 1 {
            Err(Shipped)
        } else {
            Ok(Status(Json(Receipt { ticket: format!("{id} {}", why.reason) })))
        }
    }

    #[get("/{id}")]
    async fn find(&self, id: u32) -> Option<WithHeaders<Json<Order>>> {
        assert_ne!(id, 500, "on purpose");
        (id < 10).then(|| Json(Order { id, note: None }).with_header("x-total", 7))
    }

    #[get("/help")]
    async fn help(&self) -> Html<&'static str> {
        Html("<p>Help</p>")
    }
}

#[lily::main]
async fn main() -> Result<()> {
    let builder =
        AppBuilder::from_config().tls_disabled().prefix("/api").map_errors_to(|error, _| {
            let fields = error.fields().map(|(field, detail)| format!("{field} {detail}"));
            let messages = error.message().map(str::to_owned).into_iter().chain(fields).collect();
            Failure { code: error.status().as_u16(), messages }
        });
    Ok(builder.openapi(OpenApi::new("Orders", "1")).build().await?.start().await?)
}
