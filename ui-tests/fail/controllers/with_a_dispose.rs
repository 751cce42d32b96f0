use lily::prelude::*;

#[controller]
struct Orders;

impl ServiceTrait for Orders {}

fn main() {}
