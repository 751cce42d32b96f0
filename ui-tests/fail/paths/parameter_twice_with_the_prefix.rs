use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/tenants/{id}")]
impl Orders {
    #[get("/{id}")]
    async fn find(&self, _id: u64) {}
}

fn main() {}
