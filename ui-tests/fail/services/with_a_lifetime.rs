use lily::prelude::*;

#[service]
struct Cache<'a> {
    #[init]
    name: &'a str,
}

fn main() {}
