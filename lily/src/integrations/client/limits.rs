//! Defaults and deserializers for the durations and sizes in a client's settings.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use crate::support::FOREVER;

/// The default of each `connect_timeout`: 5 s.
pub const fn connect_timeout() -> Duration {
    Duration::from_secs(5)
}

/// Reads a duration such as `"5s"`.
///
/// # Errors
/// If the value is not a duration.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Duration::deserialize(deserializer).map(|duration| duration.min(FOREVER))
}

/// Reads a duration that may not be zero.
///
/// # Errors
/// If the value is not a duration, or is zero.
pub fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match duration(deserializer)? {
        Duration::ZERO => Err(Error::custom("expected a duration above zero")),
        timeout => Ok(timeout),
    }
}

/// Reads a number of bytes, with or without a unit such as `"8MiB"`.
///
/// # Errors
/// If the value is not a size.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size = String::deserialize(deserializer)?.trim().parse::<bytesize::ByteSize>();
    let size = size.map_err(|_| Error::custom("expected a size such as \"8MiB\""))?;
    Ok(size.as_u64().try_into().unwrap_or(usize::MAX))
}
