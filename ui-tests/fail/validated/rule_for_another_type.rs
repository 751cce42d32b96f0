use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize)]
struct User {
    #[garde(range(min = 1))]
    name: String,
}

fn main() {}
