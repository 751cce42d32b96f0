use lily::prelude::*;

#[lily::main]
fn main() -> Result<()> {
    Ok(())
}
