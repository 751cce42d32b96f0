//! What the black-box tests share: clients for each protocol, a journal of events, a running app, and
//! a child process.

mod client;
pub mod faults;
pub mod frames;
mod journal;
mod logs;
pub mod nested;
mod process;
mod protocol;
mod raw;
mod served;
#[cfg(feature = "stores")]
pub mod stores;
mod usage;

use std::time::Duration;

pub use client::{Client, Reply, request};
pub use journal::Journal;
pub use logs::logged;
pub use process::Process;
pub use protocol::{Protocol, certificate};
pub use raw::Raw;
// Only tests use it, but a development dependency cannot be optional.
#[cfg(feature = "stores")]
use sea_orm as _;
pub use served::{Served, app, journaled};
pub use usage::Usage;

/// Fails the test if `work` takes so long that it must be stuck.
pub async fn eventually<F: IntoFuture>(what: &str, work: F) -> F::Output {
    let patience = Duration::from_secs(20);
    tokio::time::timeout(patience, work)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Asks until the answer is yes, for a state that another program keeps and announces to no one.
pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let ask = async {
        while !is_so().await {
            tokio::time::sleep(ms(10)).await;
        }
    };
    eventually(what, ask).await;
}

/// Short for a number of milliseconds.
pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The code in the README and the manual, compiled as doctests. The tutorial's steps build on each other, so
/// `tests/outside/run` follows those.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!($path)]
            mod $name {}
        )*};
    }

    pages! {
        readme: "../../README.md",
        cancellation: "../../docs/cancellation.md",
        coming_from: "../../docs/coming-from.md",
        controllers: "../../docs/controllers.md",
        cors: "../../docs/cors.md",
        deployment: "../../docs/deployment.md",
        errors: "../../docs/errors.md",
        files: "../../docs/files.md",
        integrations: "../../docs/integrations.md",
        lifecycle: "../../docs/lifecycle.md",
        load: "../../docs/load.md",
        middleware: "../../docs/middleware.md",
        requests: "../../docs/requests.md",
        services: "../../docs/services.md",
        settings: "../../docs/settings.md",
        testing: "../../docs/testing.md",
        tower: "../../docs/tower.md",
        websockets: "../../docs/websockets.md",
    }

    #[cfg(all(feature = "stores", feature = "operations"))]
    pages! {
        jobs: "../../docs/jobs.md",
        openapi: "../../docs/openapi.md",
        sign_in: "../../docs/sign-in.md",
        sqlx: "../../docs/sqlx.md",
        stores: "../../docs/stores.md",
        upstreams: "../../docs/upstreams.md",
        telemetry: "../../docs/telemetry.md",
    }
}
