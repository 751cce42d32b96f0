//! Turns text into typed values, and runs their validation rules.

pub(crate) mod forward;
pub(crate) mod text;
pub(crate) mod validation;
