#[derive(Debug, lily::Problem)]
#[problem(status = 404)]
pub struct Refusal;

fn main() {}
