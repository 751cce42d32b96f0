use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/tenants/{tenant}")]
impl Orders {
    #[get("/")]
    async fn list(&self, tennant: String) -> String {
        tennant
    }
}

fn main() {}
