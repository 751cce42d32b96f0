use lily::prelude::*;

#[guard]
struct SignedIn;

impl Guard for SignedIn {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

#[controller]
struct Orders;

#[controller("/orders")]
impl Orders {
    #[get("/")]
    #[guard(SignedIn)]
    #[guard(SignedIn)]
    async fn list(&self) {}
}

fn main() {}
