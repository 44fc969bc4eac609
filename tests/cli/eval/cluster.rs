//! `configs/slurm-eval.sh`, run by hand as Slurm would run each of its tasks.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::*;
use crate::processes::wait_for;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs/slurm-eval.sh");

fn task(scratch: &Scratch, index: usize, shards: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.current_dir(scratch.path(""));
    command.args([shards, "my job", "set.jsonl", "--no-cache", "--jobs", "1"]);
    command.args(["--harness", "echo.js", "--model", &fixture("tiny/smolvlm")]);
    command.arg("--precision=f32");
    command.env("VLRIG", env!("CARGO_BIN_EXE_vlrig"));
    command.env("SLURM_ARRAY_JOB_ID", "77");
    command.env("SLURM_ARRAY_TASK_ID", index.to_string());
    command
}

#[test]
fn a_task_out_of_time_is_requeued_and_the_last_task_merges() {
    let scratch = Scratch::with_questions(&many(150));
    // As the real one does, it ends the task's processes.
    scratch.write(
        "bin/scontrol",
        "#!/bin/sh\necho \"$@\" > asked; kill -KILL 0",
    );
    fs::set_permissions(
        scratch.path("bin/scontrol"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let path = format!("{}:{}", scratch.path("bin").display(), env!("PATH"));

    let mut second = task(&scratch, 2, "3");
    second.env("PATH", path).process_group(0);
    let mut second = second.stdout(Stdio::null()).spawn().unwrap();
    let answers = || fs::read(scratch.path("my job/shard-2/items.jsonl")).unwrap_or_default();
    wait_for("an answer", || answers().contains(&b'\n').then_some(()));
    Run::of(Command::new("sh").args(["-c", &format!("kill -USR1 {}", second.id())]));
    assert!(!second.wait().unwrap().success());
    assert_eq!(scratch.text("asked"), "requeue 77_2\n");

    // Task 0 stands for task 3.
    for index in [0, 1] {
        let run = Run::of(&mut task(&scratch, index, "3"));
        assert!(
            run.code == Some(0) && run.stdout.contains("not finished"),
            "{run:?}"
        );
        assert!(!scratch.path("my job/run").exists());
    }
    let run = Run::of(&mut task(&scratch, 2, "3"));
    assert!(
        run.code == Some(0) && run.stderr.contains("Resuming"),
        "{run:?}"
    );

    let single = scratch.eval(&[]).json();
    assert_eq!(scratch.items("my job/run"), scratch.items("run"));
    let merged: Value = serde_json::from_str(&scratch.text("my job/run/summary.json")).unwrap();
    assert_eq!(pick(&merged, COUNTS), pick(&single, COUNTS));
}

#[test]
fn a_task_fails_when_its_shard_or_its_arguments_do() {
    let scratch = Scratch::with_questions(&many(2));
    Run::of(&mut task(&scratch, 1, "three")).fails_with(2, &["usage: sbatch"]);
    let run = Run::of(&mut task(&scratch, 4, "3"));
    assert!(run.code == Some(2) && run.stderr.contains("4/3"), "{run:?}");
}
