//! Lily's integrations, compiled as if a stranger had written them. Here `lily::` is another crate, so a private item
//! or a foreign impl is a compile error. `support` holds only helpers that know nothing of Lily.

// Nothing calls them, and clippy has already seen them inside Lily.
#![allow(dead_code, unused_imports, clippy::all)]

#[path = "../../lily/src/integrations/mod.rs"]
mod integrations;
#[path = "../../lily/src/support/mod.rs"]
mod support;
