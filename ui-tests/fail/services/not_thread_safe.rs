use lily::prelude::*;

#[service]
struct Counter {
    #[init]
    count: std::cell::Cell<u64>,
}

fn main() {}
