//! What the operating system and the allocator allow the process.

use super::quota::SURPLUS_CONNECTIONS;

/// Raises the soft limit on open files, which is often 1,024, to the hard one.
pub(crate) fn raise_descriptor_limit() {
    // Not higher, since some child processes loop over all that they could have.
    #[cfg(unix)]
    let _ = rlimit::increase_nofile_limit(1 << 20);
}

/// The soft limit, less a reserve for the stores and for whatever else the application opens.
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

/// The allocator gives freed pages back only in the course of later calls on the thread that they came from, and
/// an idle app makes none.
#[cfg(feature = "mimalloc")]
pub(super) async fn return_memory(workers: &crate::runtime::supervision::Workers) {
    async fn collect() {
        mimalloc::collect(true);
        std::thread::yield_now();
    }
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        // No task can choose its worker, but each gets some before long.
        let visits: Vec<_> = (0..2 * workers.count()).map(|_| workers.spawn(collect())).collect();
        for visit in visits {
            let _ = visit.await;
        }
    }
}
