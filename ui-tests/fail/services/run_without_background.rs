use lily::prelude::*;

#[service]
struct Outbox;

impl BackgroundService for Outbox {
    async fn run(&self, _: ExecutionCancellation) -> Result<()> {
        Ok(())
    }
}

fn main() {}
