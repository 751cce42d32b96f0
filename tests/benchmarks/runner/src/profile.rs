//! Adds up a callgrind profile that was written with `--compress-strings=no`.

/// Instruction counts.
#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    pub total: u64,
    pub in_mimalloc: u64,
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        let mut profile = Self::default();
        let mut function = "";
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if let Some(name) = line.strip_prefix("fn=") {
                function = name;
            } else if line.starts_with("calls=") {
                // The cost of a call, which the callee lists again as its own.
                lines.next();
            } else if let Some(cost) = cost(line) {
                profile.total += cost;
                if function.trim_start_matches('_').starts_with("mi_") {
                    profile.in_mimalloc += cost;
                }
            }
        }
        profile
    }
}

/// Reads `POSITION COUNT`, where the position is a line number, a step from the last one, or `*`.
fn cost(line: &str) -> Option<u64> {
    let (position, count) = line.split_once(' ')?;
    let is_position = position == "*" || position.parse::<i64>().is_ok();
    count.parse().ok().filter(|_| is_position)
}

#[cfg(test)]
mod tests {
    use super::Profile;

    #[test]
    fn counts_each_instruction_once() {
        let text = "pid: 7\nfn=main\n10 1\ncfn=_mi_free\ncalls=1 5\n+1 60\n* 2\n\
                    fn=_mi_free\n5 20\n-2 40\ntotals: 63\n";
        let expected = Profile { total: 63, in_mimalloc: 60 };
        assert_eq!(Profile::parse(text), expected);
    }
}
