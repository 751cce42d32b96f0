//! Time as a task sees it: its own limits, and the stages of shutdown that shorten them.

mod alarm;
mod timeline;

use std::time::Duration;

pub(crate) use alarm::Alarm;
pub(crate) use timeline::{Allowance, Stage, Timeline};

/// Longer than any process runs, and short enough to add to an instant without overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);
