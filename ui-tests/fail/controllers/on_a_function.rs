use lily::prelude::*;

#[controller]
fn orders() {}

fn main() {}
