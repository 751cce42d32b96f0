use lily::prelude::*;

#[service(group = "admin")]
struct Repository<T: Send + Sync>(Arc<T>);

fn main() {}
