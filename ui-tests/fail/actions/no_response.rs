use lily::prelude::*;

struct Order;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn find(&self) -> Order {
        Order
    }
}

fn main() {}
