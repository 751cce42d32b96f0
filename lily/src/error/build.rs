//! `BuildError`, and the collector of the mistakes that it lists, each with its source location.

use std::error::Error;
use std::fmt;

/// A file and line in the application's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    file: &'static str,
    line: u32,
}

impl Location {
    /// The caller's location.
    #[track_caller]
    pub const fn here() -> Self {
        let caller = std::panic::Location::caller();
        Self { file: caller.file(), line: caller.line() }
    }

    /// The file, as the compiler was given it.
    pub fn file(&self) -> &'static str {
        self.file
    }

    /// The line, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

struct Mistake {
    message: String,
    location: Option<Location>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.location.map_or(Ok(()), |location| write!(f, "\n--> {location}"))
    }
}

/// Collects what is wrong, so that one error can list all of it.
#[derive(Default)]
pub(crate) struct Mistakes(Vec<Mistake>);

impl Mistakes {
    pub(crate) fn add(&mut self, message: impl Into<String>) {
        self.0.push(Mistake { message: message.into(), location: None });
    }

    pub(crate) fn add_at(&mut self, location: Location, message: impl Into<String>) {
        self.0.push(Mistake { message: message.into(), location: Some(location) });
    }

    /// Fails if anything was added since the last call.
    pub(crate) fn check(&mut self) -> Result<(), BuildError> {
        if self.0.is_empty() { Ok(()) } else { Err(BuildError(std::mem::take(&mut self.0))) }
    }
}

/// Why `build()` failed: every mistake that its checks found, or the constructor that failed.
///
/// The services that had been constructed are disposed by the time this is returned, unless they belong to a container
/// that the caller supplied.
pub struct BuildError(Vec<Mistake>);

impl BuildError {
    pub(crate) fn interrupted() -> Self {
        let mut mistakes = Mistakes::default();
        mistakes.add("a signal interrupted the build");
        Self(mistakes.0)
    }

    pub(crate) fn at(location: Location, message: String) -> Self {
        Self(vec![Mistake { message, location: Some(location) }])
    }

    pub(crate) fn and(mut self, message: String) -> Self {
        self.0.push(Mistake { message, location: None });
        self
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the build failed")?;
        for (number, mistake) in (1..).zip(&self.0) {
            write!(f, "\n{number:>3}. {}", mistake.to_string().replace('\n', "\n     "))?;
        }
        Ok(())
    }
}

/// The same text as `Display`, because `main` and `unwrap` print errors this way.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for BuildError {}
