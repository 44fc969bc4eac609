//! A search is resumed at any point without paying twice, and is locked once it is sealed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};

use super::*;
use crate::mock::{Server, Step, completion};
use crate::support::{Running, line_count};

fn offering(harness: fn(usize) -> String) -> Searching {
    let search = Searching::new(&questions(200), &harness(2));
    search.offer("propose-1", "first/harness.js", &harness(4));
    search.offer("propose-1", "typo/harness.js", "export const answer = (");
    search.offer("repair-1", "typo/harness.js", &harness(1));
    search.offer("propose-2", "second/harness.js", &harness(7));
    search
}

/// As [`knowing`], once the model has replied.
fn waiting(tenths: usize) -> String {
    (knowing(tenths).replace("{ settings }", "{ generate, settings }"))
        .replace("export function", "export async function")
        .replace("  return", "  await generate(question);\n  return")
}

#[test]
fn a_search_that_is_killed_at_each_stage_ends_the_same_and_asks_once() {
    // The model falls silent once the file `stage` has a line, and the kill comes while it
    // is waited for.
    let stage = Arc::new(Mutex::new(None::<PathBuf>));
    let (silenced, silences) = mpsc::channel();
    let server = Server::answering({
        let stage = stage.clone();
        move |_| match &*stage.lock().unwrap() {
            Some(file) if line_count(file) > 0 => {
                silenced.send(()).unwrap();
                Step::Hang
            }
            _ => completion("A", &[]),
        }
    });
    let command = |search: &Searching| {
        let flags = "--generations 2 --jobs 1 --no-cache --model openai:mock --proposer-command";
        let proposer = search.proposer();
        let mut command = search.command(&Vec::from_iter(flags.split(' ').chain([&*proposer])));
        server.host_models(&mut command);
        command
    };
    let whole = Run::of(&mut command(&offering(waiting))).json();

    let search = offering(waiting);
    for name in [
        "search.json",
        "runs/start/selection/items.jsonl",
        "runs/start/feedback/items.jsonl",
        "generations/1/proposal.json",
        "generations/1/repair-typo.json",
        "runs/first/selection/items.jsonl",
        "generations/2/proposal.json",
        "runs/second/selection/items.jsonl",
        "runs/start/sealed/items.jsonl",
    ] {
        let file = search.0.path(&format!("out/{name}"));
        assert_eq!(line_count(&file), 0, "{name}");
        *stage.lock().unwrap() = Some(file.clone());
        let mut child = Running::start(&mut command(&search));
        child.wait_until(|| silences.try_recv().is_ok());
        child.kill();
        if let ["runs", _, split, _] = Vec::from_iter(name.split('/'))[..] {
            assert!(
                (1..search.split(split).len()).contains(&line_count(&file)),
                "{name}"
            );
        }
    }
    *stage.lock().unwrap() = None;
    assert_eq!(Run::of(&mut command(&search)).json(), whole);
    assert_eq!(search.text("calls"), "propose-1\nrepair-1\npropose-2\n");
}

#[test]
fn a_finished_search_is_locked() {
    let search = offering(knowing);
    let first = search.with_offers(&[]).json();
    let (calls, files) = (search.text("calls"), everything_in(&search.0.path("out")));
    assert_eq!(search.with_offers(&[]).json(), first);
    search
        .with_offers(&["--generations", "2"])
        .fails_with(1, &["locked", "search.generations is 1, not 2"]);
    search
        .with_offers(&["--seed", "5"])
        .fails_with(1, &["locked", "seed is 0, not 5"]);
    search.0.write("start.js", knowing(3));
    search
        .with_offers(&[])
        .fails_with(1, &["locked", "harness.js differs"]);
    assert_eq!(
        (search.text("calls"), everything_in(&search.0.path("out"))),
        (calls, files)
    );
}
