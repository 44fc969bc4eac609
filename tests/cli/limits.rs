//! Input past each limit of `docs/reference/limits.md` is refused by name, in far less memory than it claims.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{Run, Scratch, fixture};

const MEMORY_CAP: u64 = 256 << 20;

fn capped(scratch: &Scratch, arguments: &str) -> Run {
    capped_at(MEMORY_CAP, scratch, arguments)
}

fn capped_at(bytes: u64, scratch: &Scratch, arguments: &str) -> Run {
    let mut command = scratch.command(&Vec::from_iter(arguments.split(' ')));
    let cap = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec this makes one system call, which allocates nothing.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_DATA, &cap) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    // Each thread's stack counts towards the cap.
    Run::of(command.args(["--threads", "1"]))
}

fn ffmpeg(scratch: &Scratch, arguments: &str) {
    let mut command = Command::new("ffmpeg");
    command.current_dir(scratch.path("")).args(["-v", "error"]);
    let run = Run::of(command.args(arguments.split_whitespace()));
    assert_eq!(run.code, Some(0), "{run:?}");
}

/// Overwrites the bytes that lie `offset` after the last `marker` in a file.
fn patch(scratch: &Scratch, name: &str, marker: &[u8], offset: usize, with: &[u8]) {
    let mut bytes = fs::read(scratch.path(name)).unwrap();
    let at = bytes.windows(marker.len()).rposition(|it| it == marker);
    bytes[at.unwrap() + offset..][..with.len()].copy_from_slice(with);
    scratch.write(name, bytes);
}

#[test]
fn pixels() {
    let scratch = Scratch::new();
    let small = image::RgbImage::new(16, 16);
    for name in ["huge.jpg", "huge.bmp", "huge.gif"] {
        small.save(scratch.path(name)).unwrap();
    }
    let [width, height] = [16384u16, 8193];
    let big_endian = [height, width].map(u16::to_be_bytes).concat();
    patch(&scratch, "huge.jpg", b"\xff\xc0", 5, &big_endian);
    let wide = [width, height].map(|side| u32::from(side).to_le_bytes());
    patch(&scratch, "huge.bmp", b"BM", 18, &wide.concat());
    let narrow = [width, height].map(u16::to_le_bytes).concat();
    patch(&scratch, "huge.gif", b"GIF89a", 6, &narrow);
    let header = format!("YUV4MPEG2 W{width} H{height} F1:1 C444\nFRAME\n");
    scratch.write("huge.y4m", header + &"0".repeat(1000));
    // A whole and valid one, which would take 400 MB as RGB.
    ffmpeg(
        &scratch,
        "-f lavfi -i color=s=16x16 -vf format=monob,scale=16384:8193:flags=neighbor -frames:v 1 huge.png",
    );
    for kind in ["jpg", "bmp", "gif", "y4m", "png"] {
        capped(&scratch, &format!("frames huge.{kind} --out seen"))
            .fails_with(1, &["16384x8193", "limit of 134217728 pixels"]);
    }
}

#[test]
fn a_thin_pictures_length() {
    let scratch = Scratch::new();
    let frames = |width, height| {
        let picture = image::GrayImage::new(width, height);
        picture.save(scratch.path("thin.png")).unwrap();
        capped(&scratch, "frames thin.png --out seen --json")
    };
    assert_eq!(frames(1, 131_072).json()["height"], 131_072);
    for (width, height) in [(1, 131_073), (131_073, 1)] {
        frames(width, height).fails_with(1, &["thin.png", "limit of 131072 pixels on a side"]);
    }
}

/// Two frames, the second after so many hours, and a second of sound.
fn two_frames(scratch: &Scratch, hours: u32) -> String {
    let name = format!("{hours}h.mkv");
    let inputs = "-f lavfi -i testsrc=s=32x32:r=1:d=2 -f lavfi -i sine=d=1";
    let stretch = format!("-vf setpts=N*{hours}*3600/TB -fps_mode passthrough");
    ffmpeg(
        scratch,
        &format!("{inputs} {stretch} -c:v mjpeg -c:a flac {name}"),
    );
    name
}

#[test]
fn duration() {
    let scratch = Scratch::new();
    let frames = |name: &str, more| capped(&scratch, &format!("frames {name} --out seen {more}"));
    frames(&two_frames(&scratch, 1000), "--json")
        .fails_with(1, &["1000h.mkv", "1001 hours", "limit of 1000"]);
    let longest = frames(&two_frames(&scratch, 999), "--json").json();
    assert_eq!(longest["duration"], 999.0 * 3600.0 + 1.0);
    frames(&two_frames(&scratch, 24), "--audio").fails_with(1, &["24h.mkv", "limit of 24 hours"]);
}

#[test]
fn frames() {
    let scratch = Scratch::new();
    ffmpeg(
        &scratch,
        "-f lavfi -i testsrc=s=32x32:d=1 -c:v mpeg4 many.mp4",
    );
    // The count in the first entry of the table of durations.
    patch(
        &scratch,
        "many.mp4",
        b"stts",
        12,
        &20_000_001u32.to_be_bytes(),
    );
    capped(&scratch, "frames many.mp4 --out seen").fails_with(1, &["limit of 20000000 frames"]);
}

fn refuses_dataset(name: &str, text: String, words: &str) {
    let scratch = Scratch::new();
    scratch.write(name, text);
    capped(&scratch, &format!("eval {name} --out run")).fails_with(1, &[name, words]);
    assert!(!scratch.path("run").exists());
}

#[test]
fn a_datasets_rows() {
    let rows = (0..=5_000_000).map(|id| format!("{id},q,a\n"));
    let text = String::from_iter(std::iter::once("id,question,answer\n".into()).chain(rows));
    refuses_dataset("set.csv", text, "limit of 5000000 rows");
}

#[test]
fn a_datasets_size() {
    let scratch = Scratch::new();
    let file = fs::File::create(scratch.path("set.jsonl")).unwrap();
    file.set_len((2 << 30) + 1).unwrap();
    capped(&scratch, "eval set.jsonl --out run").fails_with(1, &["limit of 2048 MiB"]);
}

#[test]
fn a_rows_length_width_and_nesting() {
    let row = |more: String| format!(r#"{{"id": 1, "question": "q", "answer": "a", "x": {more}}}"#);
    // Parsed whole, its values would take 570 MB.
    let numbers = format!("[{}0]", "0,".repeat(8 << 20));
    let too_long = "the row is longer than the limit of 4 MiB";
    refuses_dataset("set.jsonl", row(numbers), too_long);
    let unclosed = format!("id,question,answer\n1,\"{}", "q\n".repeat(3 << 20));
    refuses_dataset("set.csv", unclosed, too_long);
    let cells = format!("id,question,answer\n1,q,a{}", ",".repeat(40 << 20));
    refuses_dataset("set.csv", cells, too_long);

    let wide = format!("id,question,answer{}\n1,q,a", ",x".repeat(998));
    refuses_dataset("set.csv", wide, "limit of 1000 columns");

    let nested = |depth| row("[".repeat(depth) + &"]".repeat(depth));
    for depth in [127, 1_000_000] {
        refuses_dataset("set.jsonl", nested(depth), "limit of 127 levels");
    }
    let scratch = Scratch::new();
    scratch.write("set.jsonl", nested(126));
    scratch.write("replies.jsonl", r#"{"id": 1, "reply": "a"}"#);
    let score = "score set.jsonl --predictions replies.jsonl --out run --json";
    assert_eq!(capped(&scratch, score).json()["score"], 1.0);
}

#[test]
fn a_config_files_size_and_nesting() {
    let scratch = Scratch::new();
    capped(&scratch, "harness list --config /dev/zero").fails_with(2, &["limit of 1 MiB"]);
    scratch.write(
        "deep.toml",
        format!("[params]\nx = {}", "[".repeat(100_000)),
    );
    let run = capped(&scratch, "harness list --config deep.toml");
    run.fails_with(2, &["deep.toml:2", "recurs"]);
    assert!(run.stderr.len() < 300, "{} bytes", run.stderr.len());
}

#[test]
fn what_a_harness_holds_and_returns() {
    let scratch = Scratch::new();
    let model = fixture("tiny/smolvlm");
    let ask = |source: String, words: &str| {
        scratch.write("mine.js", source);
        let flags = format!("--harness mine.js --model {model} --script-timeout 600");
        let run = capped(&scratch, &format!("ask Why? {flags}"));
        assert!(run.code == Some(1) && run.stderr.contains(words), "{run:?}");
    };
    let returning = |value: &str| format!("export const answer = () => ({value});");
    ask(" ".repeat((1 << 20) + 1), "larger than 1 MiB");
    ask(returning("'x'.repeat(16 << 20)"), "limit of 16 MiB");
    let nested = "{ reply: '', details: Array(200).fill(0).reduce((inner) => [inner], 0) }";
    ask(returning(nested), "recursion limit");
    ask(returning(&"[".repeat(100_000)), "stack");
}

#[test]
fn a_prompt_of_megabytes() {
    // Weights that load reserve 258 MiB. Tokenising such a prompt would take over 1 GiB.
    let capped = |scratch, arguments: &str| capped_at(2 * MEMORY_CAP, scratch, arguments);
    let scratch = Scratch::new();
    let models = format!(
        "--model {} --embedder {}",
        fixture("tiny/smolvlm"),
        fixture("tiny/siglip")
    );
    let refusal = "tokens of text but the context";
    for (text, call) in [
        ("'word '.repeat(8e5)", "generate([text])"),
        ("'x'.repeat(4e6)", "generate([text])"),
        ("'猫'.repeat(13e5)", "score([text], ['a'])"),
        ("' '.repeat(4e6)", "score(['Why?'], [text])"),
        (
            "'word '.repeat(1e4)",
            "chat(Array(80).fill({ role: 'user', content: text }))",
        ),
        (
            "'word '.repeat(8e5)",
            "embed(text).then(() => measure([{ role: 'user', content: text }])).then((size) => size.exact || generate([text]))",
        ),
    ] {
        let source = format!(
            "import {{ chat, embed, generate, measure, score }} from 'vlrig';
            export async function answer() {{ const text = {text}; await {call}; return ''; }}"
        );
        scratch.write("mine.js", source);
        let run = capped(&scratch, &format!("ask Why? --harness mine.js {models}"));
        assert!(
            run.code == Some(1) && run.stderr.contains(refusal),
            "{call}: {run:?}"
        );
    }

    let row = |id: u8, question: &str| {
        format!(r#"{{"id": {id}, "question": "{question}", "answer": "a"}}"#)
    };
    let rows = [row(1, &"word ".repeat(800_000)), row(2, "Why?")];
    scratch.write("set.jsonl", rows.join("\n"));
    let eval = format!("eval set.jsonl --harness direct --max-tokens 2 --out run --json {models}");
    assert_eq!(capped(&scratch, &eval).json()["harness_errors"], 1);
    let items = fs::read_to_string(scratch.path("run/items.jsonl")).unwrap();
    assert!(items.contains(refusal));
}
