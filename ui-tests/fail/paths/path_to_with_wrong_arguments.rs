use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/{id}")]
    async fn find(&self, _id: u64) {}

    #[get("/")]
    async fn list(&self, request: &Request) {
        let _ = path_to!(request, Self::find("seven"));
        let _ = path_to!(request, Self::find());
        let _ = path_to!(request, Self::fnd(7));
        let _ = path_to!(Self::find(7));
    }
}

fn main() {}
