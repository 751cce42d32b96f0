use lily::prelude::*;

#[controller]
struct Orders;

#[controller("/orders")]
#[timeout("5s")]
impl Orders {
    fn helper(&self) {}
}

fn main() {}
