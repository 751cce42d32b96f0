use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{*rest}.json")]
    async fn find(&self, _rest: String) {}
}

fn main() {}
