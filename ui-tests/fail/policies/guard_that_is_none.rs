use lily::prelude::*;

#[service]
struct Sessions;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[guard(Sessions)]
    async fn list(&self) {}
}

fn main() {}
