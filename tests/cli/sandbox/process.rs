//! The sandbox as a process, seen through `/proc`.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::PATIENT;
use crate::script::{Rig, answering};

const STUCK: &str = r#"new Array(4e9).join("");"#;

fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The fields of `/proc/PID/stat` from the state on, unless the process has ended.
fn stat(pid: &str) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat
        .rsplit(") ")
        .next()?
        .split(' ')
        .map(str::to_owned)
        .collect();
    (fields[0] != "Z").then_some(fields)
}

/// Waits until `parent` has a child that has been computing for 0.4 s: a script that is stuck.
fn busy_child(parent: u32) -> String {
    wait_for("a busy sandbox", || {
        let names = fs::read_dir("/proc").unwrap().flatten();
        names
            .filter_map(|entry| entry.file_name().into_string().ok())
            .find(|pid| {
                stat(pid).is_some_and(|f| {
                    f[1] == parent.to_string() && f[11].parse::<u64>().unwrap() >= 40
                })
            })
    })
}

#[test]
fn a_confined_sandbox_dies_with_a_killed_parent() {
    let rig = Rig::with_harness(&answering(STUCK));
    let mut parent = rig.command(PATIENT).env("SECRET", "value").spawn().unwrap();
    let child = busy_child(parent.id());
    let read = |name| fs::read_to_string(format!("/proc/{child}/{name}")).unwrap();
    let (environment, limits) = (read("environ"), read("limits"));
    parent.kill().unwrap();
    parent.wait().unwrap();

    // Left alone, the script would run for minutes.
    let killed = Instant::now();
    wait_for("the sandbox to exit", || {
        stat(&child).is_none().then_some(())
    });
    assert!(killed.elapsed() < Duration::from_secs(10));

    assert!(
        environment
            .split_terminator('\0')
            .all(|pair| pair.starts_with("LD_LIBRARY_PATH="))
    );
    let limit = |name| {
        let line = limits
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        line.split_whitespace().next().unwrap()
    };
    assert_eq!(
        [limit("Max core file size"), limit("Max open files")],
        ["0", "0"]
    );
    assert_ne!(limit("Max address space"), "unlimited");
}

#[test]
fn a_sandbox_killed_from_outside_is_not_the_scripts_fault() {
    let rig = Rig::with_harness(&answering(STUCK));
    let parent = rig
        .command(PATIENT)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let kill = format!("kill -9 {}", busy_child(parent.id()));
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    let output = parent.wait_with_output().unwrap();
    let outcome: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(outcome["status"], "failed");
}
