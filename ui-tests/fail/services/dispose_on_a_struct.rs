use lily::prelude::*;

#[service(dispose = close)]
struct Mailer;

fn main() {}
