use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/*rest")]
    async fn find(&self, _rest: String) {}
}

fn main() {}
