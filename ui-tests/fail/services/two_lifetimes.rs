use lily::prelude::*;

#[service(scoped, transient)]
struct Basket;

fn main() {}
