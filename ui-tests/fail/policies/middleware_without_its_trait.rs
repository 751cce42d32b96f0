use lily::prelude::*;

#[middleware]
struct Audit;

fn main() {}
