use lily::prelude::*;

#[validated]
#[derive(serde::Deserialize)]
enum Contact {
    #[garde(length(min = 1))]
    Phone(String),
}

fn main() {}
