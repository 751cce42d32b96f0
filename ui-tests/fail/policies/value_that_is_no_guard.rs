use lily::prelude::*;

struct Role(&'static str);

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[guard(Role("clerk"))]
    async fn list(&self) {}
}

fn main() {}
