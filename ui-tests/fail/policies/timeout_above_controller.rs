use lily::prelude::*;

#[controller]
struct Orders;

#[timeout("5s")]
#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self) {}
}

fn main() {}
