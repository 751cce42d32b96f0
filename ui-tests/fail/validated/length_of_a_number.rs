use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize)]
struct User {
    #[garde(length(min = 1))]
    age: u32,
}

fn main() {}
