use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/../all")]
    async fn find(&self) {}
}

fn main() {}
