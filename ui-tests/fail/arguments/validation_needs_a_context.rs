use lily::prelude::*;

struct Stock;

#[derive(serde::Deserialize, garde::Validate)]
#[garde(context(Stock))]
struct Order {
    #[garde(range(min = 1))]
    quantity: u32,
}

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[post("/")]
    async fn place(&self, _order: Json<Order>) {}
}

fn main() {}
