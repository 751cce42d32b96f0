use std::fs;

/// What a process holds, as Linux tells it.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident memory.
    pub resident_kib: usize,
    /// The most resident memory so far.
    pub peak_kib: usize,
    /// Open files and sockets.
    pub descriptors: usize,
}

impl Usage {
    /// The usage of the process with this id.
    pub fn of(process: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let kib = |name| {
            let amount = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            amount.trim_end_matches("kB").trim().parse().unwrap()
        };
        Self {
            resident_kib: kib("VmRSS:"),
            peak_kib: kib("VmHWM:"),
            descriptors: fs::read_dir(format!("/proc/{process}/fd")).unwrap().count(),
        }
    }
}
