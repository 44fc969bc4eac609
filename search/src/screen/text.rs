//! What can be told from a candidate's files alone.

use std::collections::{HashMap, HashSet};

use vlrig_eval::Question;

use crate::source::Source;

/// This many words in a row seldom recur by chance.
const COPIED_WORDS: usize = 6;
/// A shorter text counts if all of it is there, down to this length.
const MIN_COPIED_WORDS: usize = 4;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_PATH_LENGTH: usize = 200;

/// The first path that could not be written inside a harness's folder, or imported from there.
pub fn bad_file(files: &Source) -> Option<String> {
    let is_safe = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part
                .chars()
                .all(|c| c.is_alphanumeric() || "-_. ".contains(c))
    };
    let is_importable = |part: &str| {
        [".js", ".mjs", ".txt", ".md"]
            .iter()
            .any(|end| part.ends_with(end))
    };
    files.0.iter().find_map(|(path, text)| {
        // Folders have no dot, so that no path is both a file and a folder.
        let (folders, name) = path.rsplit_once('/').unwrap_or(("top", path));
        let is_plain = path.len() <= MAX_PATH_LENGTH
            && path.split('/').all(is_safe)
            && !folders.contains('.')
            && is_importable(name);
        if !is_plain {
            Some(format!(
                "{:?} is not the path of a .js, .mjs, .txt or .md file inside the harness's folder",
                format!("{path:.MAX_PATH_LENGTH$}")
            ))
        } else {
            (text.len() > MAX_FILE_BYTES)
                .then(|| format!("{path} is larger than {} MiB", MAX_FILE_BYTES >> 20))
        }
    })
}

/// A copy of a fixed file is no edit.
pub fn edit_out_of_scope(edits: &Source, parent: &Source, editable: &[String]) -> Option<String> {
    edits.0.iter().find_map(|(path, text)| {
        let before = parent.0.get(path).map_or("", String::as_str);
        if parent.0.get(path) == Some(text) {
            None
        } else if !editable.contains(path) {
            Some(format!(
                "it edits {path}, which is fixed; the editable files are {}",
                editable.join(", ")
            ))
        } else {
            let reach = new_reach(text, before).filter(|_| path.ends_with("js"))?;
            Some(format!(
                "{path} now uses {reach}, which could get around the fixed files"
            ))
        }
    })
}

/// An editable script shares its sandbox with the fixed ones. Through these it could call the model
/// past their cap, or change what their code does.
fn new_reach<'a>(script: &'a str, before: &'a str) -> Option<&'a str> {
    const WORDS: [&str; 9] = [
        "prototype",
        "__proto__",
        "getPrototypeOf",
        "constructor",
        "globalThis",
        "eval",
        "Function",
        "Reflect",
        "import(",
    ];
    let reaches = |text: &'a str| {
        let code = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['/', '*']));
        let tokens = code
            .flat_map(|line| line.split_inclusive('('))
            .flat_map(|part| {
                let names = part.split(|c: char| !c.is_alphanumeric() && !"_/-".contains(c));
                names.chain(
                    part.trim_end_matches(['(', ' '])
                        .ends_with("import")
                        .then_some("import("),
                )
            });
        let is_module =
            |token: &str| token.split('/').next() == Some("vlrig") && token != "vlrig/math";
        tokens
            .filter(|token| WORDS.contains(token) || is_module(token))
            .collect::<Vec<_>>()
    };
    let known = reaches(before);
    reaches(script)
        .into_iter()
        .find(|reach| !known.contains(reach))
}

/// The runs of words that are particular to some questions.
pub struct Phrases(HashSet<String>);

impl Phrases {
    /// Wording that most questions share is the benchmark's template, and gives no answer away.
    pub fn of<'a>(questions: impl Iterator<Item = &'a Question>) -> Self {
        let (mut counts, mut total) = (HashMap::<String, usize>::new(), 0);
        for question in questions {
            let texts = question
                .options
                .iter()
                .chain([&question.question])
                .map(|text| words(text));
            let own: HashSet<_> = texts
                .filter(|words| words.len() >= MIN_COPIED_WORDS)
                .flat_map(|words| runs(&words, words.len().min(COPIED_WORDS)))
                .collect();
            own.into_iter()
                .for_each(|phrase| *counts.entry(phrase).or_default() += 1);
            total += 1;
        }
        Self(
            counts
                .into_iter()
                .filter(|&(_, count)| count == 1 || count * 2 <= total)
                .map(|(phrase, _)| phrase)
                .collect(),
        )
    }

    /// A phrase that the candidate has and its parent lacks.
    pub fn copied(&self, candidate: &Source, parent: &Source) -> Option<String> {
        let found = |source: &Source| {
            // An escaped line break would otherwise join its letter to the next word.
            let texts = source
                .0
                .values()
                .map(|text| words(&text.replace("\\n", " ")));
            let all = texts.flat_map(|words| {
                (MIN_COPIED_WORDS..=COPIED_WORDS).flat_map(move |length| runs(&words, length))
            });
            all.filter(|phrase| self.0.contains(phrase))
                .collect::<Vec<_>>()
        };
        let inherited = found(parent);
        let phrase = found(candidate)
            .into_iter()
            .find(|phrase| !inherited.contains(phrase))?;
        Some(format!(
            "it holds text copied from a question: \"{phrase}\""
        ))
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn runs(words: &[String], length: usize) -> Vec<String> {
    words.windows(length).map(|run| run.join(" ")).collect()
}
