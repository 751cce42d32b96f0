//! What runs and limits application code: time, cancellation, supervision, and the budgets under load.

pub(crate) mod cancellation;
pub(crate) mod load;
pub(crate) mod supervision;
pub(crate) mod time;
