//! Files as responses: a static folder, and a single download.
//!
//! All file I/O runs in blocking tasks of the request (`Tasks::spawn_blocking`), so shutdown waits for it and can
//! report it.

mod download;
mod folder;
mod memory;
mod send;
mod validators;

pub use download::Download;
pub(crate) use folder::Files;
pub use folder::Folder;
