use lily::prelude::*;

#[service(background)]
struct Outbox;

fn main() {}
