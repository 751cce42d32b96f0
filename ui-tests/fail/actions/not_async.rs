use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    fn list(&self) {}
}

fn main() {}
