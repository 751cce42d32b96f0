use lily::prelude::*;

struct Order;

#[controller]
struct Orders;

#[controller("/orders")]
#[timeout("soon")]
impl Orders {
    #[get("/:id")]
    async fn find(&self, id: u64) -> String {
        self.describe(id)
    }

    #[post("/")]
    fn create(&self) {}

    #[get("/newest")]
    async fn newest(&self) -> Order {
        Order
    }

    fn describe(&self, id: u64) -> String {
        id.to_string()
    }
}

// The items survive, so using them is no further mistake.
fn main() {
    Orders.create();
    let _ = (Orders.find(1), Orders.describe(1));
}
