//! Deadlines for tasks, and the stages of shutdown that shorten them.

mod alarm;
mod timeline;

pub(crate) use alarm::Alarm;
pub(crate) use timeline::{Allowance, Stage, Timeline};
