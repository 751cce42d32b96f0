use lily::prelude::*;

#[derive(serde::Deserialize)]
#[validated]
struct Line {
    #[garde(range(min = 1))]
    quantity: u32,
}

fn main() {}
