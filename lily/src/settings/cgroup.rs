//! Reads the process's cgroup memory limit, such as that of a Docker container.

use std::fs;
use std::path::Path;

/// The lowest limit of the process's control group and of those above it, in either version of cgroups.
pub(super) fn memory_limit() -> Option<usize> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        // Inside a container the process's own group may be mounted as the root, so try every ancestor directory.
        let limit = |folder| {
            fs::read_to_string(Path::new(root).join(folder).join(file)).ok()?.trim().parse().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    });
    limits.min()
}
