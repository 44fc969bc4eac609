//! A run of an earlier release goes on, unless a fault that was mended since changed its results.

use super::*;

/// As [`ECHO`], after listening to any sound file.
const LISTENING: &str = r#"import { transcribe } from "vlrig";
export async function answer({ question, media }) {
  if (media[0]?.kind === "sound") await transcribe(media[0]);
  return question.split(" ").at(-1);
}"#;

impl Scratch {
    fn listen(&self, flags: &[&str]) -> Run {
        self.eval(&[&["--speech-model", &fixture("tiny/whisper")], flags].concat())
    }

    fn age(&self, run: &str) {
        self.edit_json(&format!("{run}/run.json"), |manifest| {
            manifest.as_object_mut().unwrap().remove("results_version");
        });
    }

    /// Leaves `run` as an earlier release would have, after the question `done` and before the last.
    fn stopped_earlier(&self, media: &str, edit: impl Fn(&mut Value)) {
        let done = with(question("done", "A", "A"), "media", json!(media));
        self.write_lines(
            "set.jsonl",
            &[
                done,
                question("plain", "A", "A"),
                question("left", "A", "A"),
            ],
        );
        self.write("echo.js", LISTENING);
        _ = fs::remove_dir_all(self.path("run"));
        self.listen(&["--accept-truncated"]).json();
        self.age("run");
        let mut lines = self.lines("run/items.jsonl");
        lines.retain(|line| line["id"] != "left");
        edit(lines.iter_mut().find(|line| line["id"] == "done").unwrap());
        self.write_lines("run/items.jsonl", &lines);
    }

    #[track_caller]
    fn refuses_and_keeps(&self, words: &[&str]) {
        let stored =
            || ["run.json", "items.jsonl", "media.jsonl"].map(|it| self.text(&format!("run/{it}")));
        let before = stored();
        self.listen(&[])
            .fails_with(1, &[words, &["mended", "another --out"]].concat());
        assert_eq!(stored(), before);
        self.run(&["report", "run", "--json"]).json();
        self.run(&["compare", "run", "run", "--json"]).json();
    }
}

#[test]
fn a_run_whose_media_are_now_shown_otherwise_is_refused_by_the_faults_name() {
    let scratch = Scratch::with_questions(&[]);
    scratch.ffmpeg("-f lavfi -i testsrc=s=64x48:d=1 -vf setfield=tff -flags +ildct+ilme -c:v mpeg2video combed.ts");
    scratch.ffmpeg("-f lavfi -i sine=d=3 -itsoffset 2 -f lavfi -i testsrc=s=64x48:d=1 -fps_mode passthrough -c:a flac early.mkv",
    );
    scratch.ffmpeg("-f lavfi -i testsrc=s=64x48:d=20 -g 10 -movflags +faststart whole.mp4");
    let whole = fs::read(scratch.path("whole.mp4")).unwrap();
    scratch.write("cut.mp4", &whole[..whole.len() / 2]);
    scratch.copy(Rig::UNEVEN, "uneven.mp4");
    for (media, fault) in [
        ("uneven.mp4", "not spaced by time"),
        ("combed.ts", "interlaced"),
        ("early.mkv", "sound before the first frame"),
        ("cut.mp4", "truncated"),
    ] {
        scratch.stopped_earlier(media, |_| {});
        scratch.refuses_and_keeps(&[media, fault]);
    }

    scratch.stopped_earlier("whole.mp4", |_| {});
    assert_eq!(scratch.listen(&[]).json()["correct"], 3);
    assert!(
        scratch
            .text("run/run.json")
            .contains(r#""results_version": 1"#)
    );
}

#[test]
fn so_is_one_with_an_item_that_would_now_end_otherwise() {
    let scratch = Scratch::with_questions(&[]);
    scratch.copy("tests/fixtures/speech/short.opus", "voice.opus");
    let blamed = |error| json!({"status": "harness_error", "score": 0.0, "error": error});
    let unheard = json!({"phase": "answer", "call": "transcribe", "words": 0, "cached": false, "seconds": 0.0});
    let stop = |changes: Value| {
        scratch.stopped_earlier("voice.opus", |line| {
            (line.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone())
        })
    };
    for (changes, fault) in [
        (json!({"score": 0.0, "prediction": null}), "misread"),
        (
            blamed("the script timed out after 10 s of its own time"),
            "wall time",
        ),
        (
            blamed("RequestError: it answered HTTP 400: Not for chat"),
            "service's refusal",
        ),
        (
            json!({"logs": ["RequestError: it answered HTTP 400: Not for chat"]}),
            "service's refusal",
        ),
        (
            json!({"calls": [{"reply": "", "finish_reason": "length", "token_ids": []}]}),
            "reasoning used up",
        ),
        (json!({"heard": [unheard]}), "misheard (voice.opus)"),
    ] {
        stop(changes);
        scratch.refuses_and_keeps(&[fault]);
    }
    stop(blamed("harness.js:1: Error: boom"));
    assert_eq!(
        pick(&scratch.listen(&[]).json(), COUNTS),
        json!([3, 2, 2.0 / 3.0, 1, 0])
    );
}

#[test]
fn a_finished_run_stands_with_a_warning_and_shards_are_checked_before_they_mix() {
    let scratch = Scratch::with_questions(&many(4));
    let shard = |number: usize| {
        scratch.eval(&[
            "--shard",
            &format!("{number}/2"),
            "--out",
            &number.to_string(),
        ])
    };
    let merge = || scratch.run(&["merge", "1", "2", "--out", "run", "--json"]);
    shard(1).json();
    shard(2).json();
    scratch.age("2");
    merge().fails_with(1, &["2 was made before", "run its command again"]);
    shard(2).json();
    merge().json();

    scratch.age("run");
    let mut lines = scratch.lines("run/items.jsonl");
    lines[1]["score"] = json!(0.0);
    scratch.write_lines("run/items.jsonl", &lines);
    let again = scratch.eval(&[]);
    assert_eq!(again.json()["correct"], 1);
    assert!(again.stderr.contains("misread"), "{again:?}");
}

#[test]
fn what_cannot_be_shown_to_be_unchanged_is_refused() {
    let scratch = Scratch::with_questions(&[]);
    scratch.copy("tests/fixtures/speech/short.opus", "voice.opus");
    scratch.stopped_earlier("voice.opus", |line| {
        let words = &mut line["heard"][0]["words"];
        *words = json!(words.as_u64().unwrap() + 1);
    });
    scratch.refuses_and_keeps(&["misheard (voice.opus)"]);

    // The rules now read a reply that a judge had to, and read it otherwise.
    scratch.stopped_earlier("voice.opus", |line| {
        (line["verdict"], line["score"]) = (json!("B"), json!(0.0));
    });
    scratch.refuses_and_keeps(&["misread"]);

    scratch.stopped_earlier("voice.opus", |_| {});
    fs::rename(scratch.path("voice.opus"), scratch.path("away.opus")).unwrap();
    scratch.refuses_and_keeps(&["voice.opus", "--media"]);
    fs::rename(scratch.path("away.opus"), scratch.path("voice.opus")).unwrap();
    assert_eq!(scratch.listen(&[]).json()["correct"], 3);
}

#[test]
fn a_setting_that_an_earlier_release_lacked_is_binding_once_the_run_has_resumed() {
    let scratch = Scratch::with_questions(&many(2));
    scratch.eval(&[]).json();
    scratch.age("run");
    scratch.edit_json("run/run.json", |manifest| {
        manifest["settings"]
            .as_object_mut()
            .unwrap()
            .remove("published");
    });
    scratch.eval(&[]).json();
    scratch
        .eval(&["--published"])
        .fails_with(1, &["published is false, not true"]);
}

#[test]
fn a_run_that_is_older_than_a_setting_resumes_only_under_its_default() {
    let scratch = Scratch::with_questions(&many(2));
    scratch.eval(&[]).json();
    scratch.edit_json("run/run.json", |manifest| {
        let settings = manifest["settings"].as_object_mut().unwrap();
        settings.remove("audio_track").unwrap();
    });
    (scratch.eval(&["--audio-track", "1"])).fails_with(1, &["audio_track is unset, not 1"]);
    scratch.eval(&[]).json();
}

#[test]
fn a_run_that_is_older_than_the_text_embedder_resumes_and_is_then_bound_to_one() {
    let scratch = Scratch::with_questions(&many(2));
    scratch.eval(&[]).json();
    scratch.edit_json("run/run.json", |manifest| {
        let models = manifest["models"].as_object_mut().unwrap();
        models.remove("text_embedder").unwrap();
    });
    scratch.eval(&["--text-embedder", "none"]).json();
    (scratch.eval(&[])).fails_with(1, &["text_embedder is none, not"]);
}

#[test]
fn a_run_under_the_former_defaults_resumes_or_names_the_flag_that_it_needs() {
    let scratch = Scratch::with_questions(&many(2));
    scratch.eval(&["--harness", "clip-knn"]).json();
    let default = ["eval", "set.jsonl", "--out", "run", "--max-tokens", "3"];
    Run::of(&mut scratch.with_tiny_models(&default, &[], &[]))
        .fails_with(1, &["not \"auto\"", "--harness clip-knn"]);

    let clip = "openai/clip-vit-base-patch32";
    let resume = |revision: Option<&str>| {
        scratch.edit_json("run/run.json", |manifest| {
            manifest["models"]["embedder"] = json!({"name": clip, "revision": revision});
        });
        scratch.eval(&["--harness", "clip-knn"])
    };
    resume(Some("used")).fails_with(1, &[&format!("--embedder {clip}")]);
    resume(None).json();
    let manifest: Value = serde_json::from_str(&scratch.text("run/run.json")).unwrap();
    let embedder = &manifest["models"]["embedder"];
    assert_eq!(embedder["name"], fixture("tiny/siglip"));
}

#[test]
fn new_shards_are_not_merged_into_an_earlier_releases_results() {
    let scratch = Scratch::with_questions(&many(2));
    scratch.eval(&[]).json();
    scratch.age("run");
    scratch.eval(&["--shard", "1/1", "--out", "1"]).json();
    let items = scratch.text("run/items.jsonl");
    (scratch.run(&["merge", "1", "--out", "run"])).fails_with(1, &["mended", "another --out"]);
    assert_eq!(scratch.text("run/items.jsonl"), items);
}

#[test]
fn so_is_one_whose_retrieval_read_only_the_start_of_a_question() {
    let long = "Before you answer, look at all that is shown, and think it over. What moves?";
    for (text, layout, is_refused) in [
        ("Why?", "plain", false),
        (long, "plain", true),
        (long, "paper", false),
    ] {
        let asked = |id| {
            with(
                with(question(id, "A", "A"), "media", json!("a.mp4")),
                "question",
                json!(text),
            )
        };
        let scratch = Scratch::with_questions(&[asked("done"), asked("left")]);
        scratch.ffmpeg("-f lavfi -i testsrc=s=64x48:d=1 a.mp4");
        let param = format!("layout={layout}");
        let eval = || {
            let start = [
                "eval",
                "set.jsonl",
                "--out",
                "run",
                "--json",
                "--harness",
                "clip-knn",
                "--param",
                &param,
            ];
            Run::of(&mut scratch.with_tiny_models(&start, &[["--max-tokens", "2"]], &[]))
        };
        eval().json();
        scratch.age("run");
        let mut lines = scratch.lines("run/items.jsonl");
        lines.retain(|line| line["id"] != "left");
        scratch.write_lines("run/items.jsonl", &lines);
        match is_refused {
            true => eval().fails_with(1, &["only the start of a long text", "another --out"]),
            false => assert_eq!(eval().code, Some(0)),
        }
    }
}
