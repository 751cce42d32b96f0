//! The answer of the `json` app.

use serde::Serialize;

#[derive(Serialize)]
pub struct Greeting {
    message: &'static str,
}

pub const GREETING: Greeting = Greeting { message: "Hello, World!" };
