use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self) {}
}

#[controller("/archive")]
impl Orders {
    #[get("/")]
    async fn archived(&self) {}
}

fn main() {}
