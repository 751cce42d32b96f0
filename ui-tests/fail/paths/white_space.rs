use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/recent orders")]
    async fn find(&self) {}
}

fn main() {}
