use lily::prelude::*;

trait Notify: Send + Sync {}

#[service(provides = dyn Notify)]
struct Mailer;

fn main() {}
