use lily::prelude::*;

struct Path<T>(T);

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}")]
    async fn find(&self, Path(_id): Path<u32>) {}
}

fn main() {}
