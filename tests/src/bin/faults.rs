//! Runs the fault test, on Linux.
//!
//! `faults rounds COUNT [SEED]` builds, loads and shuts down COUNT apps.
//! `faults soak SECONDS [SEED]` loads two apps for that long, and watches the memory.

use std::process::ExitCode;
use std::time::Duration;

use lily_tests::faults::Harness;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
    let (mut harness, seed) = (Harness::default(), number(2).unwrap_or(0));
    let verdict = match (arguments.first().map(String::as_str), number(1)) {
        (Some("rounds"), Some(count)) => (seed..seed + count).try_for_each(|seed| {
            harness
                .round(seed)
                .map_err(|violation| format!("{violation}\nrepeat it with: faults rounds 1 {seed}"))
        }),
        (Some("soak"), Some(seconds)) => soak(&mut harness, seed, Duration::from_secs(seconds)),
        _ => Err("usage: faults rounds COUNT [SEED] | faults soak SECONDS [SEED]".to_owned()),
    };
    println!("{:?}", harness.tally);
    verdict.map_or_else(
        |violation| {
            eprintln!("{violation}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn soak(harness: &mut Harness, seed: u64, duration: Duration) -> Result<(), String> {
    let mut samples = Vec::new();
    harness.soak(seed, duration, |resident_kib| samples.push(resident_kib))?;
    let mean = |part: &[usize]| part.iter().sum::<usize>() / part.len();
    let tenths: Vec<_> = samples.chunks(samples.len().div_ceil(10).max(1)).map(mean).collect();
    println!("resident KiB in each tenth of the run: {tenths:?}");
    match tenths[..] {
        [_, _, early, .., last] if last > early + early / 5 => {
            Err("resident memory keeps growing".to_owned())
        }
        _ => Ok(()),
    }
}
