//! The defaults of a pool's settings.

use std::num::NonZeroUsize;
use std::time::Duration;

pub(crate) const fn pool_size() -> NonZeroUsize {
    NonZeroUsize::new(16).unwrap()
}

pub(crate) const fn max_age() -> Duration {
    Duration::from_mins(30)
}

pub(crate) const fn max_idle() -> Duration {
    Duration::from_mins(10)
}
