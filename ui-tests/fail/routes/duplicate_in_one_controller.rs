use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}")]
    async fn by_id(&self, _id: u64) {}

    #[get("/{name}")]
    async fn by_name(&self, _name: String) {}
}

fn main() {}
