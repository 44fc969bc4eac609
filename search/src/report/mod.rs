//! A search as one web page. It has no scripts, and the template escapes every text.

mod plots;

use std::path::Path;

use minijinja::Environment;
use serde_json::{Value, json};
use vlrig_eval::report::{redact_paths, write_static_page};
use vlrig_eval::{Error, Result};

use crate::archive::{MANIFEST, RESULT, changes, read, stored_start};
use crate::record::{Candidate, Outcome};

pub fn is_search(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file()
}

/// Writes the report of the search in `folder`, finished or not, to `out`.
pub fn report(folder: &Path, out: &Path) -> Result<()> {
    let (start, outcome) = stored_start(folder)?
        .zip(read::<Outcome>(&folder.join(RESULT))?)
        .ok_or_else(|| {
            Error::Run(format!(
                "{} has no scored candidate yet; let the search run for longer",
                folder.display()
            ))
        })?;
    let mut tree = Vec::new();
    for (depth, candidate) in family_tree(&outcome) {
        // An archive may come from anyone, so a name in it must not lead out of it.
        let is_safe = !candidate.name.contains('/') && candidate.name != "..";
        let diff = if is_safe {
            changes(folder, &candidate.name)?
        } else {
            String::new()
        };
        let lines: Vec<_> = diff
            .lines()
            .map(|line| json!({ "text": line, "kind": line_kind(line) }))
            .collect();
        let mut candidate = json!(candidate);
        redact_paths(&mut candidate["reason"]);
        tree.push(json!({ "depth": depth, "candidate": candidate, "diff": lines }));
    }
    let mut context = json!({
        "outcome": outcome,
        "start": start,
        "tree": tree,
        "frontier": plots::frontier(&outcome),
        "pareto": plots::pareto(&outcome),
        "gains": outcome.sealed.as_ref().map(plots::gains),
    });
    redact_paths(&mut context["outcome"]);
    redact_paths(&mut context["start"]);
    write_static_page(
        out,
        include_str!("page.css"),
        &render(&context)
            .map_err(|error| Error::Run(format!("cannot lay out the report: {error}")))?,
    )
}

fn render(context: &Value) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates.add_filter("percent", |share: f64| format!("{:.1}%", 100.0 * share));
    templates.add_filter("points", |share: f64| format!("{:+.1}", 100.0 * share));
    // The name's ending turns escaping on.
    templates.render_named_str(
        "page.html",
        include_str!("page.html"),
        minijinja::Value::from(minijinja::value::Serde(context)),
    )
}

fn line_kind(line: &str) -> &'static str {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@', ..] => "faint",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "",
    }
}

/// Each candidate after its parent, with its depth.
fn family_tree(outcome: &Outcome) -> Vec<(usize, &Candidate)> {
    let mut tree: Vec<(usize, &Candidate)> = Vec::new();
    for candidate in &outcome.candidates {
        match tree
            .iter()
            .position(|(_, placed)| Some(&placed.name) == candidate.parent.as_ref())
        {
            Some(parent) => {
                let depth = tree[parent].0 + 1;
                let descendants = tree[parent + 1..]
                    .iter()
                    .take_while(|(own, _)| *own >= depth)
                    .count();
                tree.insert(parent + 1 + descendants, (depth, candidate));
            }
            None => tree.push((0, candidate)),
        }
    }
    tree
}
