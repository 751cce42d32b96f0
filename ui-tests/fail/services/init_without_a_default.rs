use lily::prelude::*;

struct Link;

#[service]
struct Mailer {
    #[init]
    link: Link,
}

fn main() {}
