use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{name}")]
    async fn find(&self, _name: &str) {}
}

fn main() {}
