use lily::prelude::*;

mod orders {
    use super::*;

    #[controller]
    struct Orders;

    #[controller("/orders")]
    impl Orders {
        #[get("/{id}/line-items")]
        async fn lines(&self, _id: u64) {}
    }
}

#[controller]
struct Lines;

#[controller("/orders/{order}")]
impl Lines {
    #[get("/line-items/")]
    async fn list(&self) {}
}

fn main() {}
