use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[guard()]
    async fn list(&self) {}
}

fn main() {}
