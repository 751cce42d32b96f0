use lily::prelude::*;

#[service]
struct Basket {
    lines: Vec<String>,
}

fn main() {}
