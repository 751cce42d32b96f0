use std::fmt;

#[derive(Debug, lily::Problem)]
#[problem(staus = 404)]
pub struct Refusal;

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("refused")
    }
}

impl std::error::Error for Refusal {}

fn main() {}
