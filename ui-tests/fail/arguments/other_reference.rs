use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self, _text: &str) {}
}

fn main() {}
