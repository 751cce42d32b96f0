use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[route("purge", "/")]
    async fn purge(&self) {}
}

fn main() {}
