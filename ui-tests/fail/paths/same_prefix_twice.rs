use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders", "/orders/")]
impl Orders {
    #[get("/")]
    async fn list(&self) {}
}

fn main() {}
