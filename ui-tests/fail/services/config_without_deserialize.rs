use lily::prelude::*;

#[config("mail")]
struct MailConfig {}

fn main() {}
