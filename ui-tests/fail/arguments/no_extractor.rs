use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self, _page: u32, _cancellation: ExecutionCancellation) {}
}

fn main() {}
