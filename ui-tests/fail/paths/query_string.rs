use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/recent?page=1")]
    async fn find(&self) {}
}

fn main() {}
