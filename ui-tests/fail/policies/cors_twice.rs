use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[cors(Cors::new().allow_any_origin())]
    #[cors(Cors::new().allow_origins(["https://shop.example"]))]
    async fn list(&self) {}
}

fn main() {}
