use lily::prelude::*;

struct Order;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[post("/")]
    async fn create(&self, _order: Json<Order>) {}
}

fn main() {}
