use lily::prelude::*;

struct Mailer;

#[service]
impl Mailer {
    fn new() -> Option<Self> {
        None
    }
}

fn main() {}
