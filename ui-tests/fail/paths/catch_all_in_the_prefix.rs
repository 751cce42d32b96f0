use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/files/{*rest}")]
impl Orders {
    #[get("/")]
    async fn find(&self) {}
}

fn main() {}
