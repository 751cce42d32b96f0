use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}")]
    async fn find(&self, number: u64) -> String {
        number.to_string()
    }
}

fn main() {}
