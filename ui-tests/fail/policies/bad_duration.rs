use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[timeout("5")]
    async fn list(&self) {}
}

fn main() {}
