use lily::prelude::*;

struct Orders;

#[controller("/orders")]
impl Default for Orders {
    fn default() -> Self {
        Self
    }
}

fn main() {}
