use lily::prelude::*;

#[validated]
fn parse() {}

fn main() {}
