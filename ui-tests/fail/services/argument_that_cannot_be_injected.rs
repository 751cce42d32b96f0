use lily::prelude::*;

struct Mailer;

#[service]
impl Mailer {
    async fn new(_relay: String) -> Self {
        Self
    }
}

fn main() {}
