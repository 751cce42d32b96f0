use lily::prelude::*;

#[service]
struct Store<T> {
    #[init]
    items: Vec<T>,
}

fn main() {}
