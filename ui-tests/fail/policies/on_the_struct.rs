use lily::prelude::*;

#[guard]
struct SignedIn;

impl Guard for SignedIn {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

#[controller]
#[guard(SignedIn)]
struct Orders;

fn main() {}
