use lily::prelude::*;

struct Oops;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn find(&self) -> Result<(), Oops> {
        Err(Oops)
    }
}

fn main() {}
