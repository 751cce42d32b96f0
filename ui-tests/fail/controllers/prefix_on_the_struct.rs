use lily::prelude::*;

#[controller("/orders")]
struct Orders;

fn main() {}
