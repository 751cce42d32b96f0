use lily::prelude::*;

struct Mailer;

#[service]
impl Mailer {
    fn connect() -> Self {
        Self
    }
}

fn main() {}
