use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    fn new() -> Self {
        Self
    }

    #[get("/")]
    async fn list(&self) {}
}

fn main() {}
