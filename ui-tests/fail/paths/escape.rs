use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/caf%C3%A9")]
    async fn find(&self) {}
}

fn main() {}
