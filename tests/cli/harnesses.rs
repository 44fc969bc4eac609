//! The built-in harnesses, the script library and the host API.
//!
//! Expected frames are worked out from the published algorithms. The clip has 100 frames in 10 s,
//! so its pool is every fifth frame.

mod params;

use serde_json::{Value, json};
use vlrig_models::{Engine, Settings};

use crate::script::{Rig, answering};
use crate::support::fixture;

const OPTIONS: [&str; 4] = ["--option", "red", "--option", "blue"];

fn frame_times(outcome: &Value) -> Vec<f64> {
    let times = outcome["calls"][0]["frame_times"].as_array().unwrap();
    times
        .iter()
        .map(|time| (time.as_f64().unwrap() * 1000.0).round() / 1000.0)
        .collect()
}

fn prompt(outcome: &Value) -> &str {
    outcome["calls"][0]["prompt"].as_str().unwrap()
}

/// The value of a JavaScript expression within `answer`.
fn evaluate(expression: &str, flags: &[&str]) -> Value {
    let body = format!("return {{ reply: '', details: {expression} }};");
    Rig::with_harness(&answering(&body)).ok(flags)["details"].take()
}

#[test]
fn direct_sends_the_media_and_then_the_question_verbatim() {
    let outcome = Rig::built_in("direct").ok(&["--frames", "3"]);
    assert_eq!(
        prompt(&outcome),
        format!("<frame 0.00s><frame 3.30s><frame 6.60s>{}", Rig::QUESTION)
    );
    assert_eq!(outcome["reply"], outcome["calls"][0]["reply"]);
}

#[test]
fn every_built_in_puts_the_bare_choices_after_frames_in_time_order() {
    for name in ["direct", "uniform", "clip-knn", "aks"] {
        let outcome = Rig::built_in(name).ok(&[&["--frames", "3"], &OPTIONS[..]].concat());
        let times = frame_times(&outcome);
        assert!(
            times.len() == 3 && times.is_sorted_by(|a, b| a < b),
            "{name}: {times:?}"
        );
        let frames: String = times
            .iter()
            .map(|time| format!("<frame {time:.2}s>"))
            .collect();
        let text = format!(
            "Question: {}\nChoices:\nA. red\nB. blue\nAnswer with the letter.",
            Rig::QUESTION
        );
        assert_eq!(prompt(&outcome), frames + &text, "{name}");
    }
}

#[test]
fn every_built_in_takes_no_media_pictures_or_several_videos() {
    for name in ["direct", "uniform", "clip-knn", "aks"] {
        let shown = |media: &[&str]| {
            let outcome = Rig::built_in(name).about(media).ok(&["--frames", "4"]);
            let markers = prompt(&outcome)
                .strip_suffix(Rig::QUESTION)
                .unwrap()
                .split_terminator('>');
            markers.map(|marker| &marker[1..2]).collect::<String>()
        };
        assert_eq!(shown(&[]), "", "{name}");
        assert_eq!(shown(&[Rig::PICTURE, Rig::PICTURE]), "pp", "{name}");
        assert_eq!(
            shown(&[Rig::CLIP, Rig::PICTURE, Rig::UNEVEN]),
            "ffpf",
            "{name}"
        );
    }
}

#[test]
fn media_that_cannot_be_shown_are_not_dropped_in_silence() {
    let crowded = Rig::built_in("uniform").about(&[Rig::PICTURE, Rig::CLIP]);
    assert!(
        crowded
            .refusal(&["--frames", "1"], 1)
            .contains("raise --frames")
    );
    let error = Rig::built_in("direct")
        .about(&[Rig::SOUND])
        .harness_error(&[]);
    assert!(error.contains("not a sound"), "{error}");
}

#[test]
fn uniform_shows_at_most_two_frames_a_second() {
    assert_eq!(
        frame_times(&Rig::built_in("uniform").ok(&["--frames", "4"])),
        [0.0, 2.5, 5.0, 7.5]
    );
    let halves: Vec<_> = (0..20).map(|i| f64::from(i) / 2.0).collect();
    assert_eq!(
        frame_times(&Rig::built_in("uniform").ok(&["--frames", "24"])),
        halves
    );
}

#[test]
fn the_paper_layouts_and_timestamps_are_params() {
    let flags = [
        &["--frames", "2", "--pool", "2", "--param", "layout=paper"],
        &OPTIONS[..],
    ]
    .concat();
    let order = |outcome: &Value, parts: [&str; 3]| {
        let positions = parts.map(|part| prompt(outcome).find(part).unwrap());
        assert!(positions.is_sorted(), "{}", prompt(outcome));
    };
    for name in ["uniform", "clip-knn"] {
        order(
            &Rig::built_in(name).ok(&flags),
            ["B. blue", "<frame", "Reply with"],
        );
    }
    order(
        &Rig::built_in("aks").ok(&flags),
        ["<frame", "Reply with", "B. blue"],
    );

    let outcome = Rig::built_in("uniform").ok(&["--frames", "2", "--param", "timestamps=true"]);
    assert!(prompt(&outcome).starts_with("[0.0s]<frame 0.00s>[5.0s]<frame 5.00s>"));
}

#[test]
fn retrieval_follows_the_similarities() {
    let scores = evaluate(
        "(await similarities(await embed(item.question), await embed(pool(video))))[0]",
        &[],
    );
    let scores: Vec<f64> = serde_json::from_value(scores).unwrap();
    let best = |within: std::ops::Range<usize>, k| {
        let mut positions: Vec<_> = within.collect();
        positions.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        positions[..k].sort();
        positions[..k]
            .iter()
            .map(|&position| position as f64 / 2.0)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        frame_times(&Rig::built_in("clip-knn").ok(&["--frames", "4"])),
        best(0..20, 4)
    );

    let quarters = [
        "--frames",
        "4",
        "--param",
        "depth=2",
        "--param",
        "threshold=1",
    ];
    let expected = [
        best(0..5, 1),
        best(5..10, 1),
        best(10..15, 1),
        best(15..20, 1),
    ]
    .concat();
    assert_eq!(frame_times(&Rig::built_in("aks").ok(&quarters)), expected);
}

#[test]
fn aks_selects_as_specified() {
    let select = |length: usize, score: &str, k: usize| -> Vec<usize> {
        let call = format!("keyframes(Array.from({{ length: {length} }}, (_, i) => {score}), {k})");
        serde_json::from_value(evaluate(&call, &[])).unwrap()
    };
    let sorted = |mut positions: Vec<usize>| {
        positions.sort();
        positions
    };

    // A ramp has no peak: the best of each of 32 bins of ten, then the eight best that are left.
    assert_eq!(
        select(320, "i", 40),
        sorted((9..320).step_by(10).chain(311..319).collect())
    );
    // Below 32, each bin's share rounds down to nothing, which leaves plain top-k.
    assert_eq!(select(320, "i", 31), Vec::from_iter(289..320));
    // Equal scores become zeros, and ties go to the earlier frame.
    assert_eq!(
        select(320, "0.3", 40),
        sorted((0..320).step_by(10).chain(1..9).collect())
    );
    // The top 40 beat the mean by 1 - 40/320 > 0.8 once normalised, so the pool is never halved.
    assert_eq!(
        select(320, "i >= 100 && i < 140 ? 0.3 : 0.2", 40),
        Vec::from_iter(100..140)
    );
    // The whole has no peak (1 - 200/640). Its first half has (1 - 40/320), and gives its best 20;
    // the second gives one from each of 16 bins; the four left go to the earliest of the best.
    let expected = (100..124).chain((320..640).step_by(20)).collect();
    assert_eq!(
        select(
            640,
            "(i >= 100 && i < 140) || (i >= 320 && i % 2 == 0) ? 1 : 0",
            40
        ),
        sorted(expected)
    );
    // 33 splits as 16 + 17, so the last bin is the one with two frames, and gives only its better.
    assert_eq!(select(33, "i", 32), Vec::from_iter((0..31).chain([32])));
}

#[test]
fn the_samplers_select_as_specified() {
    let indices = |call: &str| {
        evaluate(
            &format!("{call}.map((frame) => frame.index)"),
            &["--pool", "7"],
        )
    };
    assert_eq!(indices("uniform(video, 6)"), json!([0, 16, 33, 50, 66, 83]));
    assert_eq!(
        indices("uniform(video, 250)"),
        json!(Vec::from_iter(0..100))
    );
    assert_eq!(indices("pool(video)"), json!([0, 14, 28, 42, 57, 71, 85]));

    // Twice the duration, with halves going to the even number, from 1 to the pool's limit.
    let sizes = "[0.1, 1.25, 1.75, 2.25, 2.3, 9000].map((duration) =>
        pool({ duration, frameCount: 1000, frames: (indices) => indices }).length)";
    assert_eq!(
        evaluate(sizes, &["--pool", "320"]),
        json!([1, 2, 4, 4, 5, 320])
    );
}

#[test]
fn frames_are_numbered_by_time_at_a_variable_rate() {
    let body = "const describe = (frames) => frames.map((frame) => [frame.index, Math.round(frame.time * 1000)]);
return { reply: '', details: [describe(video.frames([9, 81])), describe(video.framesAt([-1, 0.89, 0.9, 8.1]))] };";
    let outcome = Rig::with_harness(&answering(body))
        .about(&[Rig::UNEVEN])
        .ok(&[]);
    assert_eq!(
        outcome["details"],
        json!([
            [[9, 900], [81, 8100]],
            [[0, 0], [8, 800], [9, 900], [81, 8100]]
        ])
    );
}

#[test]
fn resize_only_shrinks() {
    let sizes = "[32, 1000].map((side) => video.frames([7])[0].resize(side)).map((f) => [f.index, f.width, f.height])";
    assert_eq!(evaluate(sizes, &[]), json!([[7, 32, 24], [7, 64, 48]]));
}

#[test]
fn each_video_gets_its_own_memory_with_working_handles() {
    let rig = Rig::with_harness(
        r#"import { embed, generate, nearest } from "vlrig";
export async function ingest(video) {
  const frames = video.frames([1, 5]);
  return { video, index: [{ frames, embeddings: await embed(frames) }], caption: await generate([frames[0], "Say"]) };
}
export async function answer(item, first, second) {
  const [{ frames, embeddings }] = second.index;
  const [[match]] = await nearest(await embed(frames[1]), embeddings, 1);
  const reply = await generate([...first.video.frames([2]), frames[1], ...second.video.frames([2]), "Say"]);
  return { reply, details: match.index };
}"#,
    );
    let outcome = rig
        .about(&[Rig::CLIP, Rig::PICTURE, Rig::UNEVEN])
        .ok(&["--frames", "3"]);
    assert_eq!(outcome["details"], 1);
    let calls = outcome["calls"].as_array().unwrap().iter();
    let calls: Value = calls
        .map(|call| json!([call["phase"], call["prompt"]]))
        .collect();
    let expected = json!([
        ["ingest", "<frame 0.10s>Say"],
        ["ingest", "<frame 0.10s>Say"],
        ["answer", "<frame 0.20s><frame 0.50s><frame 0.20s>Say"],
    ]);
    assert_eq!(calls, expected);
}

#[test]
fn concurrent_calls_get_their_own_results_in_order() {
    let lengths = "await Promise.all([3, 1, 0, 2].map(async (n) => (await embed(Array(n).fill('cat'))).length))";
    assert_eq!(evaluate(lengths, &[]), json!([3, 1, 0, 2]));
}

#[test]
fn a_folder_imports_its_modules_its_prompts_and_a_built_in() {
    let rig = Rig::with_harness(
        r#"import * as aks from "vlrig/harnesses/aks";
import { reword } from "./steps/reword.js";
export const { ingest, params } = aks;
export const answer = (item, memory) => aks.answer({ ...item, question: reword(item.question) }, memory);"#,
    );
    rig.write(
        "steps/reword.js",
        "import hint from '../hint.txt';\nexport const reword = (text) => hint + text;",
    );
    rig.write("hint.txt", "Look \"closely\".\n");
    let outcome = rig.ok(&["--frames", "1", "--pool", "1", "--param", "timestamps=true"]);
    assert_eq!(
        prompt(&outcome),
        format!("[0.0s]<frame 0.00s>Look \"closely\".\n{}", Rig::QUESTION)
    );
}

#[test]
fn the_example_in_the_manual_runs() {
    let manual = include_str!("../../docs/guide/write-a-harness.md");
    let example = manual
        .split("```js\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let outcome = Rig::with_harness(example).ok(&["--frames", "3"]);
    let moment = outcome["details"]["moment"].as_f64().unwrap();
    assert!(frame_times(&outcome).contains(&moment));
}

#[test]
fn a_question_steers_retrieval_wherever_it_stands_except_as_published() {
    let rig = Rig::with_harness(
        r#"import { embed, similarities } from "vlrig";
export { promptParams as params } from "vlrig/prompt";
const LONG = "Look closely at all that you are shown. ".repeat(9);
const FORMS = [
  (it) => `${LONG}A ${it}?`,
  (it) => `${LONG}\n\nWho is it?\n\nA man.\n\nName the ${it}.`,
  (it) => `Hint: ${LONG}\nA ${it}? ${LONG}`,
  (it) => `${LONG.replaceAll(".", "")}${it}`,
  (it) => `${"仔细看。".repeat(30)}${it}？请回答。`,
  (it) => `A ${it}? ${LONG}`,
];
export async function answer() {
  const pairs = await Promise.all(FORMS.map((form) => embed([form("cat"), form("rocket")])));
  const cosines = await Promise.all(pairs.map((pair) => similarities(pair, pair)));
  return { reply: "", details: cosines.map(([[own, other]]) => Math.abs(own - 1) < 1e-5 && other < 1 - 1e-5) };
}"#,
    );
    let steers = |layout| rig.ok(&["--param", layout])["details"].take();
    assert_eq!(steers("layout=plain"), Value::from(vec![true; 6]));
    let published = vec![false, false, false, false, false, true];
    assert_eq!(steers("layout=paper"), Value::from(published));
}

#[test]
fn a_text_that_fits_the_embedder_keeps_its_vector_beside_one_that_does_not() {
    let engine = Engine::new(Settings::new("", fixture("tiny/siglip"))).unwrap();
    let texts = ["a cat ".repeat(20) + "dog", "A cat? No.".into()];
    let [cut, pooled] = [engine.embed_texts(&texts), engine.embed_excerpts(&texts)]
        .map(|embeddings| engine.vectors(&embeddings.unwrap()).unwrap());
    assert!(pooled.len() == 2 && pooled[0] != cut[0]);
    assert_eq!(pooled[1], cut[1]);
}
