//! Lily's behaviour, through its public API. Each module's items are in groups of their own, so that
//! all tests share one binary and run in parallel.

mod background;
mod bodies;
mod build_checks;
mod compression;
mod configuration;
mod connections;
mod container;
mod cookies;
mod cors;
mod deadline;
mod disconnect;
mod errors;
mod events;
mod extractors;
mod faults;
mod files;
mod forms;
mod helpers;
mod hooks;
mod limits;
mod multipart;
mod policies;
mod process;
mod responses;
mod rollback;
mod routing;
mod scopes;
mod shutdown;
mod start;
mod streams;
mod stuck_work;
mod testing;
mod tls;
mod tower;
mod websockets;
