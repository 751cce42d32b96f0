use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize)]
struct User {
    #[garde(lenght(min = 1))]
    name: String,
}

fn main() {}
