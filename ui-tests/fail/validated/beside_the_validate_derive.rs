use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize, garde::Validate)]
struct Line {
    #[garde(range(min = 1))]
    quantity: u32,
}

fn main() {}
