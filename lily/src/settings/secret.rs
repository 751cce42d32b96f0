//! `Secret`, a configuration string that `Debug` does not print.

use std::fmt;

use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

/// Text from the configuration that must not be printed: a password, a key, or a URL that holds one.
///
/// ```
/// let key = lily::Secret::from("hunter2");
/// assert_eq!(format!("{key:?}"), "Secret(..)");
/// assert_eq!(key.expose(), "hunter2");
/// assert!(key.matches("hunter2") && !key.matches("hunter"));
/// ```
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The text.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether a client's `guess` equals the text. For a guess of the right length, the comparison is constant-time.
    pub fn matches(&self, guess: impl AsRef<[u8]>) -> bool {
        self.0.as_bytes().ct_eq(guess.as_ref()).into()
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
