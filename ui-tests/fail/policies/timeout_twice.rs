use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[timeout("5s")]
    #[timeout("10s")]
    async fn list(&self) {}
}

fn main() {}
