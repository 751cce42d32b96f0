use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[on_disconnect(cancle)]
    async fn list(&self) {}
}

fn main() {}
