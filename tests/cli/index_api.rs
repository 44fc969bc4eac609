//! The host calls that index and search media, and what a trace says was shown and quoted.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::script::Rig;
use crate::serve::rig::{Served, asking, data_url, part};
use crate::support::{Run, Scratch, fixture};

const GATE: &str = "The gate opens at noon.";
const BUDGET: &str = "The budget is late.";
const NO_TEXT_EMBEDDER: [&str; 2] = ["--text-embedder", "none"];

/// Its memory is an index, and it replies with the text of the first video's subtitles.
const READER: &str = r#"import { entries, index } from "vlrig";
export const ingest = async (video) => (await index(video))[0];
const said = (of) => entries(of).map(({ text }) => text).join("");
export const answer = (item, ...indexes) => ({ reply: said(indexes[0]), details: indexes.map(said) });"#;

fn answering(body: &str) -> String {
    format!(
        r#"import {{ embed, embedSentences, entries, find, generate, grid, index, nearest, zoom }} from "vlrig";
export async function answer(item, ...memories) {{
{body}
}}"#
    )
}

/// SubRip with one cue for each text, from 1 to 3 s, from 7 to 9 s, and so on.
fn subrip(texts: &[&str]) -> String {
    let cue = |(nth, text)| {
        let (start, end) = (1 + 6 * nth, 3 + 6 * nth);
        format!(
            "{}\n00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n\n",
            nth + 1
        )
    };
    texts.iter().enumerate().map(cue).collect()
}

fn bytes_of(name: &str) -> Vec<u8> {
    fs::read(format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// `a.mp4` and `b.mp4` have the same bytes, and only the first has subtitles.
fn with_media(harness: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("mine.js", harness);
    scratch.write("a.mp4", bytes_of(Rig::CLIP));
    scratch.write("b.mp4", bytes_of(Rig::CLIP));
    scratch.write("a.srt", subrip(&[GATE, BUDGET]));
    scratch.write("p.png", bytes_of(Rig::PICTURE));
    scratch
}

fn ask(scratch: &Scratch, arguments: &[&str]) -> Run {
    let mut all = [&["--harness", "mine.js"], arguments, &["Why?"]].concat();
    if !all.contains(&NO_TEXT_EMBEDDER[0]) {
        all.extend(NO_TEXT_EMBEDDER);
    }
    scratch.ask(&all)
}

fn eval(scratch: &Scratch, rows: &[Value], flags: &[&str]) -> Run {
    let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
    scratch.write("set.jsonl", lines);
    let defaults = [
        ["--out", "run"],
        ["--harness", "mine.js"],
        ["--max-tokens", "1"],
        NO_TEXT_EMBEDDER,
    ];
    Run::of(&mut scratch.with_tiny_models(&["eval", "set.jsonl", "--json"], &defaults, flags))
}

fn row(id: &str, media: &[&str], evidence: [f64; 2]) -> Value {
    json!({
        "id": id, "question": "Why?", "options": ["one", "two"], "answer": "A",
        "media": media, "evidence": [evidence],
    })
}

#[test]
fn media_are_indexed_listed_and_searched() {
    let scratch = with_media(&answering(
        r#"const indexes = await index(item.media);
        const matches = await find(indexes, "budget", { top: 1 });
        const details = {
          indexes,
          late: entries(indexes[2], { start: 5 }).filter(({ source }) => source === "subtitle"),
          starts: entries(indexes[2]).map(({ start }) => start),
          found: matches.filter(({ source }) => source === "subtitle").map(({ index, text }) => [index, text]),
          pictures: matches.filter(({ source }) => source === "picture").length,
          sentences: await embedSentences(["budget"]),
          given: [item.history, item.media[0].start],
        };
        return { reply: "", details };"#,
    ));
    let outcome = ask(&scratch, &["b.mp4", "p.png", "a.mp4"]).json();
    let details = &outcome["details"];
    let frames = details["indexes"][0]["frames"].as_u64().unwrap();
    let index = |frames, passages| json!({"kind": "index", "frames": frames, "passages": passages});
    assert_eq!(
        details["indexes"],
        json!([index(frames, 0), index(1, 0), index(frames, 2)])
    );
    assert_eq!(
        outcome["embedded"],
        json!({"images_computed": frames + 1, "images_cached": frames})
    );
    assert_eq!(
        details["late"],
        json!([{"source": "subtitle", "track": 0, "start": 7, "end": 9, "time": 8, "cut": false, "text": BUDGET}])
    );
    let starts = details["starts"].as_array().unwrap();
    assert_eq!(starts.len() as u64, frames + 2);
    assert!(starts.is_sorted_by_key(Value::as_f64));
    assert_eq!(details["found"], json!([[2, BUDGET]]));
    assert_eq!(details["pictures"], 1);
    assert_eq!(
        json!([details["sentences"], details["given"]]),
        json!([null, [[], 0]])
    );
}

#[test]
fn a_wrong_argument_can_be_caught_and_says_what_is_wanted() {
    let scratch = with_media(&answering(
        r#"const [video] = item.media;
        const [one] = await index(video);
        const mistakes = [
          () => index(video.frames([0])),
          () => entries([one]),
          () => entries(one, { start: NaN }),
          () => entries(one, { start: 3, end: 2 }),
          () => find(one, "gate"),
          () => find([one], "gate", { top: 1001 }),
          () => embedSentences([1]),
        ];
        const messages = mistakes.map((make) => Promise.resolve().then(make).catch(({ message }) => message.split(",")[0]));
        return { reply: "", details: await Promise.all(messages) };"#,
    ));
    assert_eq!(
        ask(&scratch, &["a.mp4"]).json()["details"],
        json!([
            "index: media[0] must be a video",
            "entries: index must be one of the results of index",
            "entries: start must be a time in seconds",
            "entries: start",
            "find: indexes must be an array",
            "find: top must be from 1 to 1000",
            "embedSentences: texts[0] must be a text",
        ])
    );
}

#[test]
fn sentences_compare_only_with_sentences() {
    let scratch = with_media(&answering(
        r#"const keys = await embedSentences(["a cat", "the budget"]);
        console.log((await nearest(await embedSentences("the budget"), keys, 1))[0][0].index);
        await nearest(await embed("the budget"), keys, 1);"#,
    ));
    let run = ask(
        &scratch,
        &["--text-embedder", &fixture("tiny/bert"), "a.mp4"],
    );
    let outcome: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    assert_eq!(
        json!([outcome["status"], outcome["logs"]]),
        json!(["harness_error", ["1"]])
    );
    assert!(run.stderr.contains("cannot be compared"), "{run:?}");
}

#[test]
fn a_trace_tells_the_media_apart_even_if_one_file_is_given_twice() {
    let harness = answering(
        r#"const [picture, first, second] = item.media;
        const [frame] = second.framesAt([4]);
        const crop = zoom(frame.box({ pixels: [0, 0, 32, 32] }));
        const sheet = grid([memories[1], ...first.framesAt([2])]);
        return generate([memories[1], memories[0].resize(32), crop, picture, sheet, item.question]);"#,
    );
    let scratch = with_media(&format!(
        "{harness}\nexport const ingest = (video) => video.framesAt([1])[0];"
    ));
    let call = &ask(&scratch, &["p.png", "b.mp4", "b.mp4", "--frames", "5"]).json()["calls"][0];
    let keys = [
        "frame_times",
        "frame_media",
        "sheet_times",
        "sheet_media",
        "picture_media",
    ];
    assert_eq!(
        json!(keys.map(|key| &call[key])),
        json!([[1.0, 1.0, 4.0], [2, 1, 2], [1.0, 2.0], [2, 1], [0]])
    );

    let oracle = scratch.ask(&[
        "--harness",
        "oracle",
        "--frames",
        "3",
        "p.png",
        "b.mp4",
        "Why?",
    ]);
    let call = &oracle.json()["calls"][0];
    assert_eq!(
        json!([call["frame_media"], call["picture_media"]]),
        json!([[1, 1], [0]])
    );
}

#[test]
fn copies_with_other_subtitles_have_memories_of_their_own() {
    let scratch = with_media(READER);
    assert_eq!(
        ask(&scratch, &["b.mp4", "a.mp4"]).json()["details"],
        json!(["", format!("{GATE}{BUDGET}")])
    );
}

#[test]
fn evidence_is_a_frame_or_a_quote_of_the_first_video() {
    // It shows the last video at 5 s, and quotes the last subtitle that `ingest` read of it.
    let scratch = with_media(
        r#"import { entries, generate, index } from "vlrig";
        export const ingest = async (video) => entries((await index(video))[0]).map(({ text }) => text).filter(Boolean);
        export const answer = (item, ...said) => generate([...item.media.at(-1).framesAt([5]), said.at(-1).at(-1), item.question]);"#,
    );
    let rows = [
        row("quoted", &["a.mp4"], [7.0, 9.0]),
        row("shown", &["a.mp4"], [4.0, 6.0]),
        row("only read", &["a.mp4"], [1.0, 3.0]),
        row("another video", &["b.mp4", "a.mp4"], [4.0, 9.0]),
    ];
    let evidence = &eval(&scratch, &rows, &[]).json()["evidence"];
    let keys = [
        "items",
        "visibility",
        "frame_visibility",
        "quote_visibility",
    ];
    assert_eq!(
        json!(keys.map(|key| &evidence[key])),
        json!([4, 0.5, 0.25, 0.25])
    );

    let items = fs::read_to_string(scratch.path("run/items.jsonl")).unwrap();
    let line = items.lines().find(|line| line.contains("another video"));
    let item: Value = serde_json::from_str(line.unwrap()).unwrap();
    assert_eq!(
        item["calls"][0]["quotes"],
        json!([{"medium": 1, "source": "subtitle", "start": 7.0, "end": 9.0}])
    );
    assert_eq!(
        item["evidence"],
        json!({"frames_inside": 0, "distance": null, "quotes_inside": 0})
    );
}

#[test]
fn a_run_that_read_subtitles_goes_on_only_with_the_same() {
    let scratch = with_media(READER);
    scratch.write("plain.js", "export const answer = () => 'A';");
    let rows = [("1", "a.mp4"), ("2", "b.mp4")].map(|(id, name)| row(id, &[name], [1.0, 2.0]));
    let plain = ["--harness", "plain.js", "--out", "plain"];
    eval(&scratch, &rows, &plain).json();
    eval(&scratch, &rows, &[]).json();

    scratch.write("a.srt", subrip(&[GATE]));
    eval(&scratch, &rows, &[]).fails_with(1, &["subtitle files beside a.mp4"]);
    eval(&scratch, &rows, &plain).json();
    scratch.write("a.srt", subrip(&[GATE, BUDGET]));
    eval(&scratch, &rows, &[]).json();
    scratch.write("b.srt", subrip(&[GATE]));
    eval(&scratch, &rows, &[]).fails_with(1, &["subtitle files beside b.mp4"]);
}

fn serve(scratch: Scratch, root: &str) -> Served {
    let flags = [
        ["--harness", "mine.js"],
        ["--media-root", root],
        NO_TEXT_EMBEDDER,
    ];
    Served::within(scratch, flags.as_flattened())
}

#[test]
fn the_server_reads_only_the_subtitles_beside_a_file_under_its_root() {
    let scratch = with_media(READER);
    for name in ["own", "linked"] {
        scratch.write(&format!("root/{name}.mp4"), bytes_of(Rig::CLIP));
    }
    scratch.write("root/own.srt", subrip(&[GATE]));
    symlink(scratch.path("a.srt"), scratch.path("root/linked.srt")).unwrap();
    let served = serve(scratch, "root");
    let said = |url: &str| {
        let request = asking("mine", &[part("video", url)], "Why?");
        served.chat(&request).ok()["vlrig"]["details"][0].clone()
    };
    assert_eq!(said("own.mp4"), GATE);
    assert_eq!(said("linked.mp4"), "");
    assert_eq!(said(&data_url("video/mp4", &bytes_of(Rig::CLIP))), "");
}

#[test]
fn the_server_passes_the_history_on_and_gives_the_citations_and_the_notice() {
    let harness = answering(
        r#"const [video] = item.media;
        const [{ text }] = entries((await index(video))[0], { start: 7, end: 9 }).filter(({ source }) => source === "subtitle");
        const reply = await generate([...video.framesAt([8, 2]), text, item.question]);
        const citations = [{ medium: 0, start: 9, end: 60 }, { medium: 1, start: 0, end: 1 }];
        return { reply, details: item.history.length > 0 ? { citations, notice: "Unsure", history: item.history } : null };"#,
    );
    let served = serve(
        with_media(&format!("{harness}\nexport const readsHistory = true;")),
        ".",
    );
    let mut request = asking("mine", &[part("video", "a.mp4")], "Which?");
    let frame = |time: f64| json!({"medium": 0, "start": time, "end": time, "source": "picture"});
    let quote =
        json!({"medium": 0, "start": 7.0, "end": 9.0, "source": "subtitle", "text": BUDGET});
    assert_eq!(
        served.chat(&request).ok()["vlrig"]["citations"],
        json!([frame(2.0), quote, frame(8.0)])
    );

    request["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "content": "B"}),
        json!({"role": "user", "content": "Why?"}),
    ]);
    let extras = &served.chat(&request).ok()["vlrig"];
    assert_eq!(
        json!([extras["question"], extras["notice"]]),
        json!(["Why?", "Unsure"])
    );
    assert_eq!(
        extras["details"]["history"],
        json!([{"question": "Which?", "reply": "B", "citations": []}])
    );
    assert_eq!(
        extras["citations"],
        json!([{"medium": 0, "start": 9.0, "end": 10.0}])
    );
}
