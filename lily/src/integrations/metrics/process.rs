//! The basic figures of tokio's runtime, and on Linux of the process. They are read at each export.

use opentelemetry::metrics::Meter;
use tokio::runtime::{Handle, RuntimeMetrics};

pub(super) fn observe(meter: &Meter) {
    if let Ok(runtime) = Handle::try_current() {
        observe_runtime(meter, &runtime.metrics());
    }
    #[cfg(target_os = "linux")]
    observe_process(meter);
}

fn level(
    meter: &Meter,
    [name, unit, description]: [&'static str; 3],
    read: impl Fn() -> Option<u64> + Send + Sync + 'static,
) {
    let level =
        meter.i64_observable_up_down_counter(name).with_unit(unit).with_description(description);
    level
        .with_callback(move |level| {
            read().into_iter().for_each(|it| level.observe(it.cast_signed(), &[]))
        })
        .build();
}

fn observe_runtime(meter: &Meter, runtime: &RuntimeMetrics) {
    let count = |names, read: fn(&RuntimeMetrics) -> usize| {
        let runtime = runtime.clone();
        level(meter, names, move || read(&runtime).try_into().ok());
    };
    count(
        ["tokio.workers", "{thread}", "The runtime's worker threads"],
        RuntimeMetrics::num_workers,
    );
    count(
        ["tokio.tasks.alive", "{task}", "Tasks that have not ended"],
        RuntimeMetrics::num_alive_tasks,
    );
    count(
        ["tokio.tasks.queued", "{task}", "Tasks in the queue that all workers share"],
        RuntimeMetrics::global_queue_depth,
    );
    #[cfg(target_has_atomic = "64")]
    {
        let runtime = runtime.clone();
        let busy = meter.f64_observable_counter("tokio.workers.busy").with_unit("s");
        let busy = busy
            .with_description("The time that workers have spent on tasks, up to their last rest");
        let seconds = move || {
            (0..runtime.num_workers())
                .map(|it| runtime.worker_total_busy_duration(it).as_secs_f64())
                .sum()
        };
        busy.with_callback(move |busy| busy.observe(seconds(), &[])).build();
    }
}

#[cfg(target_os = "linux")]
fn observe_process(meter: &Meter) {
    use opentelemetry::KeyValue;
    use procfs::process::Process;

    let stat = || Process::myself().and_then(|process| process.stat()).ok();
    level(meter, ["process.memory.usage", "By", "Resident memory"], move || {
        Some(stat()?.rss * procfs::page_size())
    });
    level(meter, ["process.threads", "{thread}", "Threads"], move || {
        stat()?.num_threads.try_into().ok()
    });
    level(
        meter,
        ["process.open_file_descriptors", "{descriptor}", "Open files and sockets"],
        || Process::myself().and_then(|process| process.fd_count()).ok()?.try_into().ok(),
    );
    let time = meter
        .f64_observable_counter("process.cpu.time")
        .with_unit("s")
        .with_description("CPU time");
    let time = time.with_callback(move |time| {
        for (mode, ticks) in
            stat().into_iter().flat_map(|it| [("user", it.utime), ("system", it.stime)])
        {
            time.observe(
                ticks as f64 / procfs::ticks_per_second() as f64,
                &[KeyValue::new("cpu.mode", mode)],
            );
        }
    });
    time.build();
}
