//! One `Runner` across many questions, on the tiny checkpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{fs, thread};

use vlrig_models::{Engine, Role, Settings};
use vlrig_runtime::{Event, Harness, Item, Outcome, Phase, Runner, Status};

pub fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn tiny_settings() -> Settings {
    let tiny = |name| {
        path("../../tests/fixtures/tiny")
            .join(name)
            .display()
            .to_string()
    };
    Settings::new(tiny("smolvlm"), tiny("siglip"))
}

pub fn runner_of(source: &str, settings: Settings) -> Runner {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("harness.js"), source).unwrap();
    let harness = Harness::load(folder.path().to_str().unwrap()).unwrap();
    let engine = Engine::new(settings).unwrap();
    Runner::new(engine, harness, &BTreeMap::new(), Default::default()).unwrap()
}

/// A runner for `source`, and a way to ask it about the clip.
fn asker(source: &str, settings: Settings) -> impl Fn(&str) -> Outcome + use<> {
    let runner = runner_of(source, settings);
    move |question| {
        let clip = runner
            .engine()
            .open(&path("tests/fixtures/clip.mp4"))
            .unwrap();
        runner.answer(&Item::new(question, Vec::new(), vec![clip]))
    }
}

#[track_caller]
fn reply(outcome: Outcome) -> String {
    assert_eq!(outcome.status, Status::Ok, "{:?}", outcome.error);
    outcome.reply.unwrap()
}

fn timeout(seconds: u64) -> Settings {
    let mut settings = tiny_settings();
    settings.protocol.script_timeout = Duration::from_secs(seconds);
    settings
}

const INGESTING: &str = r#"import { embed, generate, nearest } from "vlrig";
export async function ingest(video) {
  await generate("Hello", { maxTokens: 1 });
  return { embeddings: await embed(video.frames([0, 30, 60])).catch(() => null) };
}
export async function answer(item, { embeddings }) {
  const [neighbours] = await nearest(await embed(item.question), embeddings, 5);
  return String(neighbours.length);
}"#;

pub fn a_video_is_ingested_once_for_all_questions() {
    let ask = asker(INGESTING, tiny_settings());
    let mut outcomes = thread::scope(|scope| {
        let asking = ["one", "two", "three"].map(|question| scope.spawn(|| ask(question)));
        Vec::from(asking.map(|thread| thread.join().unwrap()))
    });
    outcomes.push(ask("four"));

    let calls: Vec<_> = outcomes
        .iter()
        .flat_map(|o| o.trace.calls())
        .map(|call| call.phase)
        .collect();
    assert_eq!(calls, [Phase::Ingest]);
    let images = outcomes
        .iter()
        .map(|o| o.trace.embedded())
        .map(|count| count.images_computed + count.images_cached);
    assert_eq!(images.sum::<usize>(), 3);
    assert_eq!(
        outcomes.into_iter().map(reply).collect::<Vec<_>>(),
        ["3"; 4]
    );
}

pub fn a_trace_keeps_events_of_all_kinds_in_order() {
    let source = r#"import { embed, generate, step } from "vlrig";
export async function answer({ media: [video] }) {
  console.log("first");
  await Promise.all([embed(video.frames([0])), generate("Hello", { maxTokens: 1 })]);
  step({ title: "looked" });
  console.log("last");
  return "";
}"#;
    let outcome = asker(source, tiny_settings())("one");
    use Event::{Call, Embed, Log, Step};
    let [Log(first), Embed(_), Call(_), Step(step), Log(last)] = outcome.trace.events() else {
        panic!("{outcome:?}");
    };
    assert_eq!((&**first, step.after_calls, &**last), ("first", 1, "last"));
}

pub fn nothing_carries_over_between_questions() {
    let source = "let runs = 0;
const count = () => [++runs, (globalThis.runs = (globalThis.runs ?? 0) + 1)].join();
export const ingest = count;
export const answer = (item, memory) => `${memory} ${count()}`;";
    let ask = asker(source, tiny_settings());
    assert_eq!([ask("one"), ask("two")].map(reply), ["1,1 1,1"; 2]);
}

pub fn randomness_follows_the_seed_and_the_question() {
    let source = "export const ingest = () => Math.random();
export const answer = (item, memory) => JSON.stringify([memory, ...Array.from({ length: 1000 }, Math.random)]);";
    let draws = |seed, question| -> Vec<f64> {
        let mut settings = tiny_settings();
        settings.protocol.seed = seed;
        serde_json::from_str(&reply(asker(source, settings)(question))).unwrap()
    };
    let (first, other_question, other_seed) = (draws(1, "one"), draws(1, "two"), draws(2, "one"));
    assert_eq!(first, draws(1, "one"));
    assert_eq!(
        first[0], other_question[0],
        "ingest is blind to the question"
    );
    assert_ne!(first[1], other_question[1]);
    assert!(first[0] != other_seed[0] && first[1] != other_seed[1]);
    assert!(first.iter().all(|draw| (0.0..1.0).contains(draw)));
    assert!((450.0..550.0).contains(&first.iter().sum::<f64>()));
}

pub fn a_stuck_script_is_killed_and_the_next_question_runs() {
    let source = "export const answer = ({ question }) => (question === 'stick' ? new Array(4e9).join('') : 'fine');";
    let ask = asker(source, timeout(1));
    assert_eq!(ask("stick").status, Status::HarnessError);
    assert_children(0);
    assert_eq!([ask("go"), ask("go")].map(reply), ["fine"; 2]);
    assert_children(1);
    drop(ask);
    assert_children(0);
}

/// Zombies count too. There is nothing to check on a system without `/proc`.
#[track_caller]
fn assert_children(expected: usize) {
    let Ok(processes) = fs::read_dir("/proc") else {
        return;
    };
    let stats = processes
        .flatten()
        .filter_map(|p| fs::read_to_string(p.path().join("stat")).ok());
    let own = std::process::id().to_string();
    let children =
        stats.filter(|stat| stat.rsplit(") ").next().unwrap().split(' ').nth(1) == Some(&own));
    assert_eq!(children.count(), expected);
}

pub fn waiting_for_the_engine_is_not_the_scripts_time() {
    let source = r#"import { embed } from "vlrig";
export const answer = async (item) => String((await embed(item.media[0].frames([0, 1]))).length);"#;
    let stalled = Arc::new(Once::new());
    let stall = Arc::clone(&stalled);
    let mut settings = timeout(1);
    settings.observer =
        Arc::new(move |_| stall.call_once(|| thread::sleep(Duration::from_secs(2))));
    let ask = asker(source, settings);
    assert_eq!(reply(ask("one")), "2");
    assert!(stalled.is_completed());
}

pub fn a_caught_failure_stays_failed_and_is_tried_again() {
    let folder = tempfile::tempdir().unwrap();
    let late = folder.path().join("embedder");
    let mut settings = tiny_settings();
    let embedder = settings.model_name(Role::Embedder).to_owned();
    settings.set_model(Role::Embedder, late.display().to_string());
    settings.offline = true;
    let ask = asker(INGESTING, settings);

    let outcome = ask("one");
    assert_eq!(outcome.status, Status::Failed);
    assert!(outcome.error.unwrap().contains(late.to_str().unwrap()));
    assert_eq!(
        outcome.trace.calls().count(),
        1,
        "the trace up to the failure is kept"
    );

    std::os::unix::fs::symlink(embedder, &late).unwrap();
    assert_eq!(reply(ask("one")), "3");
}

pub fn a_harness_is_read_once_and_lists_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
    write(
        "mine.js",
        "import text from './a.txt';\nexport const answer = () => text;",
    );
    write("a.txt", "before");
    write("unrelated.js", "");
    let harness = Harness::load(folder.path().join("mine.js").to_str().unwrap()).unwrap();
    write("a.txt", "after");

    assert_eq!(harness.name(), "mine");
    assert_eq!(
        harness.files().map(|(name, _)| name).collect::<Vec<_>>(),
        ["mine.js", "a.txt"]
    );
    let engine = Engine::new(tiny_settings()).unwrap();
    let runner = Runner::new(engine, harness, &BTreeMap::new(), Default::default()).unwrap();
    assert_eq!(
        reply(runner.answer(&Item::new("one", Vec::new(), Vec::new()))),
        "before"
    );
}

pub fn editable_files_are_those_declared_or_else_all() {
    let editable = |name| {
        let (engine, harness) = (Engine::new(tiny_settings()), Harness::load(name));
        let runner = Runner::new(
            engine.unwrap(),
            harness.unwrap(),
            &BTreeMap::new(),
            Default::default(),
        );
        runner.unwrap().editable().to_vec()
    };
    assert_eq!(editable("emotion-audio"), ["plain.txt", "paper.txt"]);
    assert_eq!(editable("aks"), ["aks.js"]);
}
