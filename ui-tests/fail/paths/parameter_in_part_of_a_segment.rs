use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/order-{id}")]
    async fn find(&self, _id: u64) {}
}

fn main() {}
