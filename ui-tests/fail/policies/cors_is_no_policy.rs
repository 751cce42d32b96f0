use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[cors("https://shop.example")]
    async fn list(&self) {}
}

fn main() {}
