use lily::prelude::*;

struct OrderId;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}")]
    async fn find(&self, _id: OrderId) {}
}

fn main() {}
