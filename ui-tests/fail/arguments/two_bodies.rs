use lily::prelude::*;

type Raw = Bytes;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[post("/")]
    async fn create(&self, _order: Json<u64>, _raw: Raw) {}
}

fn main() {}
