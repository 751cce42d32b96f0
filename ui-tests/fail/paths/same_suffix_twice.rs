use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}.json")]
    async fn find(&self, _id: u64) {}

    #[get("/{name}.json")]
    async fn named(&self, _name: String) {}
}

fn main() {}
