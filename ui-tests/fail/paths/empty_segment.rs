use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/recent//all")]
    async fn find(&self) {}
}

fn main() {}
