//! Files as responses: a static folder, and a single download.
//!
//! All file work runs as the request's blocking helpers, so shutdown waits for it and can name it.

mod download;
mod folder;
mod send;
mod validators;

pub use download::Download;
pub(crate) use folder::Files;
pub use folder::Folder;
