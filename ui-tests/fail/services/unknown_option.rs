use lily::prelude::*;

#[service(scopped)]
struct Basket;

fn main() {}
