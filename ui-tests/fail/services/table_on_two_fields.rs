use lily::prelude::*;

#[service(table = "reporting")]
struct Reporting(Arc<String>, Arc<String>);

fn main() {}
