use lily::prelude::*;

#[service(dispose = close)]
fn name() -> String {
    String::new()
}

async fn close(_: &u32, _: CleanupCancellation) -> Result<()> {
    Ok(())
}

fn main() {}
