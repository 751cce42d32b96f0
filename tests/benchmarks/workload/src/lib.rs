//! What every server shares, so that they differ only in framework code.

pub mod catalog;
pub mod computing;
pub mod database;
pub mod greeting;
pub mod headers;
pub mod launch;
pub mod news;
pub mod pricing;
pub mod search;
pub mod service;
pub mod session;
pub mod tokens;

// Declared here so that no server can end up with another allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
