//! The process's limit on open files, and the return of freed memory to the operating system.

use super::quota::SURPLUS_CONNECTIONS;

/// Raises the soft limit on open files, which is often 1,024, to the hard one.
pub(crate) fn raise_descriptor_limit() {
    // Capped, since some child processes loop over every descriptor number up to the limit.
    #[cfg(unix)]
    let _ = rlimit::increase_nofile_limit(1 << 20);
}

/// The soft limit, less a reserve for database connections and for whatever else the application opens.
pub(super) fn descriptors_for_clients() -> usize {
    #[cfg(unix)]
    let limit =
        rlimit::Resource::NOFILE.get_soft().ok().and_then(|limit| usize::try_from(limit).ok());
    #[cfg(not(unix))]
    let limit = None;
    let limit = limit.unwrap_or(usize::MAX);
    let reserve = (limit / 8).clamp(64, 1024) + SURPLUS_CONNECTIONS;
    limit.saturating_sub(reserve).max(limit / 4)
}

/// Periodically makes mimalloc release freed pages. By itself it does so only during later calls on the thread that
/// allocated them, and an idle app makes no such calls.
#[cfg(feature = "mimalloc")]
pub(super) async fn return_memory(workers: &crate::runtime::supervision::Workers) {
    async fn collect() {
        mimalloc::collect(true);
        std::thread::yield_now();
    }
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        // A task cannot be pinned to a worker, so spawn several: over a few rounds each worker runs one.
        let visits: Vec<_> = (0..2 * workers.count()).map(|_| workers.spawn(collect())).collect();
        for visit in visits {
            let _ = visit.await;
        }
    }
}
