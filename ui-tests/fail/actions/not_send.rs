use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    async fn list(&self) {
        let shared = std::rc::Rc::new(1);
        lily::tokio::task::yield_now().await;
        drop(shared);
    }
}

fn main() {}
