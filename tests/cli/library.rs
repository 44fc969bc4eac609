//! `index`, `find`, `chat`, and `ask` on folders and stretches.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::{Run, Running, Scratch, fixture, with_downloads};

const SUBTITLES: &str = "1\n00:00:14,000 --> 00:00:17,000\nThe budget is late again.\n\n\
    2\n00:00:50,000 --> 00:00:53,000\nOur neighbours bought a sailing boat.\n";
/// The tiny text embedder's meanings are noise, so passages are found by their words alone.
const WORDS_ALONE: [&str; 2] = ["--text-embedder", "none"];

/// A minute of five shots with subtitles, a short clip, a picture, a broken video and a text.
fn with_library() -> Scratch {
    let scratch = Scratch::new();
    for (from, to) in [
        ("sample.mp4", "films/talk.MP4"),
        ("clip.mp4", "films/more/clip.mp4"),
        ("pictures/cat.jpg", "films/cat.jpg"),
    ] {
        scratch.write(to, fs::read(fixture(from)).unwrap());
    }
    scratch.write("films/talk.en.srt", SUBTITLES);
    scratch.write("films/broken.mkv", "not a video");
    scratch.write("films/notes.txt", "not media");
    scratch
}

fn command(scratch: &Scratch, name: &str, arguments: &[&str]) -> Command {
    let defaults = [WORDS_ALONE, ["--max-tokens", "2"]];
    scratch.with_tiny_models(&[name, "--json"], &defaults, arguments)
}

fn run(scratch: &Scratch, name: &str, arguments: &[&str]) -> Run {
    Run::of(&mut command(scratch, name, arguments))
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    Vec::from_iter(list.as_array().unwrap().iter().map(|it| &it[key]))
}

fn numbers(list: &Value) -> Vec<f64> {
    serde_json::from_value(list.clone()).unwrap()
}

/// The bytes of each cache entry of a kind.
fn stored(scratch: &Scratch, folder: &str) -> Vec<Vec<u8>> {
    let files = WalkDir::new(scratch.path(folder)).sort_by_file_name();
    let read = |entry: walkdir::DirEntry| fs::read(entry.path()).ok();
    files.into_iter().flatten().filter_map(read).collect()
}

#[test]
fn a_folder_is_indexed_once_and_a_broken_file_stops_nothing() {
    let scratch = with_library();
    let first = run(&scratch, "index", &["films", "films/cat.jpg"]);
    let files = &first.json()["files"];
    assert_eq!(
        each(files, "path"),
        ["films/cat.jpg", "films/more/clip.mp4", "films/talk.MP4"]
    );
    assert_eq!(each(files, "subtitle_passages"), [0, 0, 2]);
    assert_eq!(each(files, "frames"), each(files, "frames_computed"));
    assert!((5..=15).contains(&files[2]["frames"].as_u64().unwrap()));
    assert_eq!(first.json()["skipped"], json!(["films/broken.mkv"]));
    assert!(first.stderr.contains("skipped films/broken.mkv"));

    // Neither a full cache nor clearing it takes what was asked for, and a new name changes nothing.
    assert_eq!(scratch.run(&["cache", "clear"]).code, Some(0));
    fs::rename(scratch.path("films"), scratch.path("moved")).unwrap();
    scratch.write(
        "moved/talk.en.srt",
        &SUBTITLES[..SUBTITLES.find("\n\n").unwrap()],
    );
    scratch.write("full.toml", "version = 1\ndisk_cache_mib = 1\n");
    let again = run(&scratch, "index", &["moved", "--config", "full.toml"]).json();
    assert_eq!(each(&again["files"], "frames_computed"), [0, 0, 0]);
    assert_eq!(each(&again["files"], "subtitle_passages"), [0, 0, 1]);

    assert_eq!(scratch.run(&["cache", "clear", "library"]).code, Some(0));
    assert!(stored(&scratch, "cache/vlrig/v1/library").is_empty());
}

#[test]
fn what_cannot_be_indexed_or_searched_is_refused() {
    let scratch = with_library();
    scratch.write("empty/notes.txt", "");
    run(&scratch, "index", &["films/broken.mkv"]).fails_with(1, &["films/broken.mkv"]);
    run(&scratch, "index", &["empty"]).fails_with(2, &["no video", "empty"]);
    run(&scratch, "index", &["films", "--no-cache"]).fails_with(2, &["--no-cache"]);
    run(&scratch, "find", &["films"]).fails_with(2, &["folder", "query is missing"]);
    run(&scratch, "find", &["a cat"]).fails_with(2, &["files or folders"]);
    let backwards = ["films/talk.MP4", "Why?", "--start", "9", "--end", "0:03"];
    run(&scratch, "ask", &backwards).fails_with(2, &["--end"]);
    run(
        &scratch,
        "ask",
        &["films/talk.MP4", "Why?", "--start", "2:00"],
    )
    .fails_with(1, &["lasts 60"]);
}

#[test]
fn the_slurm_job_shares_the_files_among_its_tasks() {
    let scratch = with_library();
    let task = |nth: usize| {
        let vlrig = command(&scratch, "index", &["films"]);
        let mut job = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/configs/slurm-eval.sh"
        ));
        job.current_dir(scratch.path(""))
            .args(["2", "--index"])
            .args(vlrig.get_args().filter(|it| *it != "index"));
        job.args(["--cache-dir", "shared"])
            .env("VLRIG", vlrig.get_program());
        let done = Run::of(job.env("SLURM_ARRAY_TASK_ID", nth.to_string())).json();
        json!(each(&done["files"], "path"))
    };
    assert_eq!(task(1), json!(["films/more/clip.mp4"]));
    assert_eq!(task(2), json!(["films/cat.jpg", "films/talk.MP4"]));
}

#[test]
fn an_index_that_is_killed_goes_on_and_ends_the_same() {
    let scratch = Scratch::new();
    scratch.write("one.mp4", fs::read(fixture("sample.mp4")).unwrap());
    scratch.ffmpeg("-stream_loop 7 -i one.mp4 -c copy long.mp4");
    let index = |cache| command(&scratch, "index", &["long.mp4", "--cache-dir", cache]);
    let mut running = Running::start(&mut index("killed"));
    let is_saved = |entry: walkdir::DirEntry| entry.file_name().len() == 64;
    running.wait_until(|| {
        WalkDir::new(scratch.path("killed/v1/index"))
            .into_iter()
            .flatten()
            .any(is_saved)
    });
    running.kill();

    let resumed = Run::of(&mut index("killed")).json();
    let [frames, computed] =
        ["frames", "frames_computed"].map(|key| resumed["files"][0][key].as_u64());
    assert!(Some(0) < computed && computed < frames, "{resumed}");
    Run::of(&mut index("whole")).json();
    assert!(stored(&scratch, "killed/v1/library") == stored(&scratch, "whole/v1/library"));
}

#[test]
fn a_subtitle_is_found_and_cut_out_and_no_other_file_is_replaced() {
    let scratch = with_library();
    let find = || {
        run(
            &scratch,
            "find",
            &["films", "BUDGETS", "--clips", "clips", "--top", "50"],
        )
    };
    let found = find().json();
    let results = found["results"].as_array().unwrap().iter();
    let [result] = Vec::from_iter(results.filter(|it| it["source"] == "subtitle"))[..] else {
        panic!("{found}");
    };
    let clip = "clips/talk-0m14s-0m17s.mp4";
    for (key, value) in [
        ("path", json!("films/talk.MP4")),
        ("start", json!(14.0)),
        ("end", json!(17.0)),
        ("text", json!("The budget is late again.")),
        ("clip", json!(clip)),
    ] {
        assert_eq!(result[key], value);
    }
    let seconds = run(&scratch, "index", &[clip]).json()["files"][0]["duration"].as_f64();
    assert!((4.9..5.5).contains(&seconds.unwrap()), "{seconds:?}");

    find().json();
    scratch.write(clip, "my own edit");
    assert_eq!(find().code, Some(2));
    assert_eq!(fs::read(scratch.path(clip)).unwrap(), b"my own edit");
}

#[test]
fn a_question_about_a_folder_cites_the_file_and_one_about_a_stretch_keeps_its_clock() {
    let scratch = with_library();
    let asked = run(&scratch, "ask", &["films", "What is at 0:45?"]).json();
    assert_eq!(
        asked["media"],
        json!(["films/cat.jpg", "films/more/clip.mp4", "films/talk.MP4"])
    );
    let cited =
        json!({"path": "films/talk.MP4", "start": 45.0, "end": 46.0, "source": null, "text": ""});
    assert_eq!(asked["citations"][0], cited);
    assert!(
        asked["warnings"][0]
            .as_str()
            .unwrap()
            .contains("broken.mkv")
    );

    let stretch = [
        "films/talk.MP4",
        "What is at 0:45?",
        "--start",
        "0:40",
        "--end",
        "56",
    ];
    let asked = run(&scratch, "ask", &stretch).json();
    assert_eq!(asked["citations"][0], cited);
    let prompt = asked["calls"][0]["prompt"].as_str().unwrap();
    assert!(
        prompt.contains("[0:45]") && prompt.contains("[0:50] Subtitle: \"Our neighbours"),
        "{prompt}"
    );
    assert!(!prompt.contains("budget"));
    assert!(
        numbers(&asked["calls"][0]["frame_times"])
            .iter()
            .all(|time| *time < 16.0)
    );
}

#[test]
fn of_a_large_folder_only_some_files_are_opened_and_the_match_is_among_them() {
    let scratch = with_library();
    for nth in 0..60 {
        let picture = image::RgbImage::from_pixel(8, 8, image::Rgb([4 * nth, 90, 0]));
        picture
            .save(scratch.path(&format!("films/{nth}.png")))
            .unwrap();
    }
    let asked = run(&scratch, "ask", &["films", "sailing boat"]).json();
    assert!(asked["media"].as_array().unwrap().len() <= 32);
    let prompt = asked["calls"][0]["prompt"].as_str().unwrap();
    assert!(
        prompt.contains("Our neighbours bought a sailing boat."),
        "{prompt}"
    );
}

fn chat(scratch: &Scratch, command: &mut Command, lines: &str) -> Vec<Value> {
    scratch.write("typed", lines);
    let run = Run::of(command.stdin(fs::File::open(scratch.path("typed")).unwrap()));
    assert_eq!(run.code, Some(0), "{run:?}");
    Vec::from_iter(
        run.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

#[test]
fn chat_gives_a_harness_the_turns_since_the_last_new() {
    let scratch = with_library();
    scratch.write(
        "mine.js",
        "export const answer = ({ question, history }) => ({
           reply: history.map((turn) => `${turn.question}@${turn.citations[0].start}`).join(),
           details: { citations: [{ medium: 0, start: question.length, end: 9 }] } });",
    );
    let mut command = command(
        &scratch,
        "chat",
        &["films/talk.MP4", "--harness", "mine.js"],
    );
    let turns = chat(
        &scratch,
        &mut command,
        "a\r\n\r\nbb\nc\n/new\nd\n/quit\ne\n",
    );
    assert_eq!(each(&json!(turns), "reply"), ["", "a@1", "a@1,bb@2", ""]);
}

/// In sample.mp4 a rocket, coffee, a photographer, an astronaut and a cat each last 12 s.
#[test]
fn the_real_models_find_moments_by_picture_and_by_meaning_and_follow_a_conversation() {
    let scratch = with_library();
    let real = |arguments: &[&str]| {
        let mut command = scratch.command(arguments);
        with_downloads(&mut command).args(["--json", "--cache-dir", "own"]);
        command
    };
    for (query, source, time) in [
        ("a cup of coffee", "picture", 18.0),
        ("bateau à voile", "subtitle", 51.0),
    ] {
        let found = Run::of(&mut real(&["find", "films/talk.MP4", query])).json();
        let best = &found["results"][0];
        assert_eq!(best["source"], source, "{found}");
        assert!(
            best["start"].as_f64() <= Some(time) && Some(time) < best["end"].as_f64(),
            "{found}"
        );
    }

    let questions = [
        ("When does the astronaut appear?", 36.0),
        ("What colour is her suit?", 36.0),
        ("What comes next?", 48.0),
        ("/new\nWhich shot follows the rocket?", 12.0),
        ("/new\nWhat is shown just before the cat?", 36.0),
        ("/new\nWhat does the speaker say about the budget?", 14.0),
        ("/new\nFasse das Video zusammen.", 0.0),
    ];
    let typed = questions.map(|(question, _)| question).join("\n");
    let flags = [
        "chat",
        "films/talk.MP4",
        "--frames",
        "2",
        "--max-tokens",
        "6",
    ];
    let turns = chat(&scratch, &mut real(&flags), &typed);
    assert_eq!(turns.len(), questions.len());
    for (turn, (question, start)) in turns.iter().zip(questions) {
        assert_eq!(
            turn["citations"][0]["start"], start,
            "{question} {}",
            turn["details"]
        );
    }
    assert_eq!(turns[6]["details"]["reading"]["whole"], "summary");
}

#[test]
fn the_real_text_embedder_tells_what_a_question_asks_about() {
    let scratch = Scratch::new();
    let auto = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/harness/programs/harnesses/auto"
    );
    for file in ["question.js", "examples.js"] {
        let source = fs::read(format!("{auto}/{file}")).unwrap();
        scratch.write(&format!("mine/{file}"), source);
    }
    scratch.write(
        "mine/harness.js",
        r#"import { read } from "./question.js";
        export async function answer({ question }) {
          const { whole, edge, side, phrase } = await read(question);
          return whole ?? edge ?? `${side ?? "at"} ${phrase}`;
        }"#,
    );
    let cases = [
        ("When does the white car appear?", "at white car"),
        ("What does the speaker say about the budget?", "at budget"),
        ("What is the man holding in the video?", "at man holding"),
        (
            "What is on screen when the subtitles mention the computer?",
            "at computer",
        ),
        ("What happens after the goal?", "after goal"),
        ("Que voit-on juste après la fusée ?", "after fusée"),
        ("What led to the crash?", "before crash"),
        ("Was passiert am Anfang?", "start"),
        ("How does the story end?", "end"),
        ("What happens in the video?", "summary"),
        ("How many cars pass by?", "count"),
    ];
    let mut command = scratch.command(&["chat", "--json", "--harness", "./mine"]);
    let typed = cases.map(|(question, _)| question).join("\n");
    let turns = json!(chat(&scratch, with_downloads(&mut command), &typed));
    assert_eq!(each(&turns, "reply"), cases.map(|(_, reading)| reading));
}
