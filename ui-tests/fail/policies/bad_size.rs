use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[body_limit("large")]
    async fn list(&self) {}
}

fn main() {}
