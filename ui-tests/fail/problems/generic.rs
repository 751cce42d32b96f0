use std::fmt;

#[derive(Debug, lily::Problem)]
pub struct Refusal<T>(pub T);

impl<T: fmt::Debug> fmt::Display for Refusal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("refused")
    }
}

impl<T: fmt::Debug> std::error::Error for Refusal<T> {}

fn main() {}
