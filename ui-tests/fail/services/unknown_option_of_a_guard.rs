use lily::prelude::*;

#[guard(set = u64)]
struct SignedIn;

impl Guard for SignedIn {
    async fn can_activate(&self, _: &mut Request, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

fn main() {}
