use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{order_id}")]
    async fn find(&self, oder_id: u64) -> String {
        oder_id.to_string()
    }
}

fn main() {}
