use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&mut self) {}
}

fn main() {}
