use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[cfg_attr(debug_assertions, get("/"))]
    async fn list(&self) {}
}

fn main() {}
