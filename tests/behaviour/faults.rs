//! The short run of the fault test. It has a process of its own, whose descriptors it can count.
#![cfg(target_os = "linux")]

#[test]
fn seeded_faults_break_no_promise() {
    let run = std::process::Command::new(env!("CARGO_BIN_EXE_faults"))
        .args(["rounds", "4"])
        .output()
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let tally = String::from_utf8(run.stdout).unwrap();
    assert!(
        tally.contains("shutdowns: 4") && !tally.contains(": 0"),
        "a kind of fault never happened: {tally}"
    );
}
