use lily::prelude::*;

#[service]
fn nothing() {}

#[service]
fn shared() -> Arc<String> {
    Arc::default()
}

#[service]
fn hidden() -> impl Send {}

fn main() {}
