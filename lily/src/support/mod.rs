//! Small helpers that know nothing of Lily, and so are open to every layer.

pub(crate) mod address;
pub(crate) mod probe;
pub(crate) mod sync;
pub(crate) mod syntax;

use std::time::Duration;

/// Longer than any process runs, and short enough to add to an instant without overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);
