use lily::prelude::*;

struct Orders;

impl Orders {
    #[get("/")]
    async fn list(&self) {}
}

fn main() {}
