use lily::prelude::*;

#[service]
struct Store;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self, _store: Arc<Store>) {}
}

fn main() {}
