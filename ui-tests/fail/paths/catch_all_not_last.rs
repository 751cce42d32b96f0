use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{*rest}/edit")]
    async fn find(&self, _rest: String) {}
}

fn main() {}
