//! However a run is stopped, the same command finishes it; no other command may.

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::*;
use crate::mock::{Server, Step, completion};
use crate::support::{Running, line_count};

fn whole_lines(scratch: &Scratch) -> Vec<u8> {
    let mut bytes = fs::read(scratch.path("run/items.jsonl")).unwrap_or_default();
    bytes.truncate(
        bytes
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1),
    );
    bytes
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_as_if_it_never_was() {
    const QUESTIONS: usize = 90;
    // No two are alike, so that the cache answers none for another.
    let row = |n: usize| {
        let row = question(n, &format!("{n}"), ["A", "B"][n % 2]);
        with(row, "media", json!(format!("{}.mp4", n % 3)))
    };
    let scratch = Scratch::with_questions(&Vec::from_iter((0..QUESTIONS).map(row)));
    (0..3).for_each(|n| scratch.copy_clip(&format!("{n}.mp4")));

    // The model falls silent once the run has `limit` lines. Only the few answers that are then on
    // their way can still be written, so no run ends before its kill.
    let (items, limit) = (
        scratch.path("run/items.jsonl"),
        Arc::new(AtomicUsize::new(usize::MAX)),
    );
    let server = Server::answering({
        let (items, limit) = (items.clone(), limit.clone());
        move |_| match line_count(&items) < limit.load(SeqCst) {
            true => completion("A", &[]),
            false => Step::Hang,
        }
    });
    let eval = |more: &[&str]| {
        let flags = "--harness clip-knn --frames 2 --pool 4 --model openai:mock --jobs 4";
        let mut command = scratch.eval_command(&[&Vec::from_iter(flags.split(' ')), more].concat());
        server.host_models(&mut command);
        command
    };
    let whole = Run::of(&mut eval(&["--out", "whole", "--no-cache"])).json();

    let mut kept = Vec::new();
    let while_starting = [0, 40, 80, 120].map(|millis| (0, millis));
    for (lines, millis) in [while_starting, [(1, 0), (20, 0), (45, 1), (75, 0)]].concat() {
        limit.store(lines, SeqCst);
        let (mut child, before) = (Running::start(&mut eval(&[])), line_count(&items));
        child.wait_until(|| line_count(&items) >= lines);
        std::thread::sleep(Duration::from_millis(millis));
        child.kill();
        let done = line_count(&items);
        assert!(
            done < QUESTIONS && (done > before) == (lines > 0),
            "{before} {done}"
        );
        assert!(whole_lines(&scratch).starts_with(&kept));
        kept = whole_lines(&scratch);
    }
    limit.store(usize::MAX, SeqCst);
    let resumed = Run::of(&mut eval(&[])).json();
    assert!(whole_lines(&scratch).starts_with(&kept));
    assert_eq!(scratch.items("run"), scratch.items("whole"));
    assert_eq!(pick(&resumed, COUNTS), pick(&whole, COUNTS));
    assert_eq!(resumed["cost"]["ingest"]["images_embedded"], 12.0);
}

#[test]
fn a_run_cut_off_at_any_step_of_its_making_is_finished() {
    let scratch = Scratch::with_questions(&many(4));
    scratch.eval(&[]).json();
    let whole = scratch.items("run");
    let made_in_order = [
        "run.json",
        "questions.jsonl",
        "harness/echo.js",
        "items.jsonl",
        "media.jsonl",
        "summary.json",
    ];
    for made in 0..made_in_order.len() {
        made_in_order[made..]
            .iter()
            .for_each(|name| fs::remove_file(scratch.path(&format!("run/{name}"))).unwrap());
        if made == 0 {
            fs::remove_dir(scratch.path("run/harness")).unwrap();
        }
        scratch.write("run/.writing", "{\"half");
        scratch.eval(&[]).json();
        assert_eq!(scratch.items("run"), whole);
        assert_eq!(scratch.text("run/harness/echo.js"), ECHO);
    }
}

#[test]
fn a_torn_last_line_is_cut_off_wherever_it_tore() {
    let scratch = Scratch::with_questions(&[question(1, "A", "A"), question("é", "é", "A")]);
    scratch.eval(&["--jobs", "1"]).json();
    let (whole, bytes) = (scratch.items("run"), whole_lines(&scratch));
    let second = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    let within_a_character = bytes.iter().position(|&byte| byte > 127).unwrap() + 1;
    let zeros = [&bytes[..second], &[0; 40], b"\n"].concat();
    let torn = [
        7,
        second - 1,
        second,
        second + 1,
        within_a_character,
        bytes.len() - 1,
    ]
    .map(|end| &bytes[..end]);
    for left in torn.into_iter().chain([&zeros[..]]) {
        scratch.write("run/items.jsonl", left);
        scratch.eval(&[]).json();
        assert_eq!(scratch.items("run"), whole);
    }

    scratch.write("run/items.jsonl", &bytes[1..]);
    scratch
        .eval(&[])
        .fails_with(1, &["items.jsonl, line 1", "damaged"]);
    assert_eq!(whole_lines(&scratch), &bytes[1..]);
}

#[test]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    let scratch = Scratch::with_questions(&many(300));
    scratch.eval(&["--out", "whole"]).json();
    let size = |name| fs::metadata(scratch.path(name)).unwrap().len();
    let (questions, items) = (size("whole/questions.jsonl"), size("whole/items.jsonl"));
    assert!(questions < items * 9 / 10);

    // A limit on the size of files fails a write part-way, as a full disk does.
    for (room, file) in [
        (100, "run.json"),
        (questions / 2, "questions.jsonl"),
        (questions + 1, "items.jsonl"),
        (items * 9 / 10, "items.jsonl"),
    ] {
        let mut command = scratch.eval_command(&[]);
        let limit = libc::rlimit {
            rlim_cur: room,
            rlim_max: room,
        };
        #[allow(unsafe_code)]
        // SAFETY: between fork and exec this makes only two system calls, which allocate nothing.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
                Ok(())
            })
        };
        let run = Run::of(&mut command);
        assert_eq!((run.code, &run.stdout[..]), (Some(1), ""), "{run:?}");
        assert!(
            run.stderr.contains(file) && run.stderr.contains("make room"),
            "{run:?}"
        );
    }
    let kept = whole_lines(&scratch);
    scratch.eval(&[]).json();
    assert!(!kept.is_empty() && whole_lines(&scratch).starts_with(&kept));
    assert_eq!(scratch.items("run"), scratch.items("whole"));
}

#[test]
fn other_settings_are_refused_by_name() {
    let rows: Vec<_> = many(3)
        .into_iter()
        .map(|row| with(row, "media", json!("clip.mp4")))
        .collect();
    let scratch = Scratch::with_questions(&rows);
    scratch.copy_clip("clip.mp4");
    scratch.copy(Rig::UNEVEN, "other/clip.mp4");
    scratch.copy_model("smolvlm", "model");
    scratch.write(
        "mine.js",
        "export { answer, params } from \"vlrig/harnesses/uniform\";",
    );
    let eval = |flags: &[&str]| {
        let defaults = [["--harness", "mine.js"], ["--model", "model"]];
        let defaults = defaults
            .iter()
            .filter(|[flag, _]| !flags.contains(flag))
            .flatten();
        scratch.eval(&defaults.chain(flags).copied().collect::<Vec<_>>())
    };
    eval(&[]).json();
    let before = scratch.text("run/items.jsonl");

    scratch.write("ids.txt", "q0\nq1\n");
    for (flags, words) in [
        (&["--frames", "2"][..], "frames is 4, not 2"),
        (&["--seed", "7"], "seed is 0, not 7"),
        (
            &["--param", "timestamps=true"],
            "params.timestamps is false, not true",
        ),
        (&["--harness", "aks"], "harness is \"mine\", not \"aks\""),
        (
            &["--model", "other/model"],
            "model is model, not other/model",
        ),
        (&["--limit", "2"], "limit is unset, not 2"),
        (&["--shard", "1/2"], "shard is unset, not 1/2"),
        (&["--rotate-options"], "rotate_options is false, not true"),
        (&["--ids", "ids.txt"], "\"q2\" is asked too"),
        (&["--media", "other"], "clip.mp4 has other content"),
    ] {
        eval(flags).fails_with(1, &[words, "--out"]);
    }
    let edited = |name: &str, edit: &dyn Fn(&str) -> String, words: &str| {
        let text = scratch.text(name);
        scratch.write(name, edit(&text));
        eval(&[]).fails_with(1, &[words]);
        scratch.write(name, text);
    };
    edited(
        "mine.js",
        &|text| format!("{text} // edited"),
        "source mine.js differs",
    );
    edited(
        "model/config.json",
        &|text| format!("{text} "),
        "the revision of model",
    );
    edited(
        "set.jsonl",
        &|text| text.replacen("\"answer\":\"A\"", "\"answer\":\"C\"", 1),
        "\"q0\" has answer",
    );

    // These change no result.
    scratch.copy_clip("moved/clip.mp4");
    eval(&[
        "--jobs",
        "1",
        "--threads",
        "1",
        "--no-cache",
        "--media",
        "moved",
        "--model",
        &fixture("tiny/smolvlm"),
    ])
    .json();
    assert_eq!(scratch.text("run/items.jsonl"), before);
}

#[test]
fn two_runs_cannot_write_one_folder() {
    let scratch = Scratch::with_questions(&[question(1, "A", "A"), question(2, "forever", "A")]);
    scratch.write(
        "echo.js",
        "export function answer(item) { while (item.question.endsWith('forever')); return 'A'; }",
    );
    let flags = ["--script-timeout", "600", "--jobs", "1"];
    let mut first = Running::start(&mut scratch.eval_command(&flags));
    first.wait_until(|| line_count(&scratch.path("run/items.jsonl")) > 0);
    let second = scratch.eval(&flags);
    first.kill();
    second.fails_with(1, &["run is in use"]);
    assert_eq!(scratch.items("run").len(), 1);
}

#[test]
fn a_folder_of_other_files_is_left_alone() {
    let scratch = Scratch::with_questions(&many(1));
    scratch.write("run/questions.jsonl", "mine");
    scratch
        .eval(&[])
        .fails_with(1, &["questions.jsonl", "not a run"]);
    assert_eq!(scratch.text("run/questions.jsonl"), "mine");
    assert_eq!(fs::read_dir(scratch.path("run")).unwrap().count(), 1);

    scratch.write("newer/run.json", r#"{"version": 99}"#);
    scratch
        .eval(&["--out", "newer"])
        .fails_with(1, &["version 99", "upgrade"]);
}
