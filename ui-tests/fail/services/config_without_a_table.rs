use lily::prelude::*;

#[config]
#[derive(serde::Deserialize)]
struct MailConfig {}

fn main() {}
