//! A candidate's files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::TextDiff;
use vlrig_runtime::{Harness, Runner};

pub const ENTRY: &str = "harness.js";

/// The module imports itself, which reaches its params however it exports them.
const DEFAULTS_BLOCK: &str = "\n// Defaults that vlrig search chose.\nimport { params as searched } from \"./harness.js\";\n";

/// Each file's text, by its path in the harness's folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Source(pub BTreeMap<String, String>);

impl Source {
    /// The entry module becomes `harness.js`, whatever it was called.
    pub fn of(harness: &Harness) -> Self {
        let named = |(index, (name, text)): (usize, (&str, &str))| {
            (if index == 0 { ENTRY } else { name }.into(), text.into())
        };
        Self(harness.files().enumerate().map(named).collect())
    }

    /// Writes a param's value into the source, so that the folder runs the same without flags.
    pub fn set_default(&mut self, param: &str, value: &Value) {
        let entry = self.0.entry(ENTRY.into()).or_default();
        let start = format!("searched[{}].default = ", Value::from(param));
        let (own, block) = entry.split_once(DEFAULTS_BLOCK).unwrap_or((entry, ""));
        let others = block.lines().filter(|line| !line.starts_with(&start));
        let block: String = others.flat_map(|line| [line, "\n"]).collect();
        *entry = format!("{own}{DEFAULTS_BLOCK}{block}{start}{value};\n");
    }

    pub fn overlaid(&self, edits: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(edits.0.clone()).collect())
    }

    /// The same for sources that differ only in how their scripts are indented and commented.
    pub fn fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (name, text) in &self.0 {
            let is_script = name.ends_with(".js") || name.ends_with(".mjs");
            // In a template literal, blank space is part of a prompt.
            let mut in_template = false;
            let lines = text.lines().filter_map(|line| {
                let verbatim = in_template || !is_script;
                let is_comment = !verbatim && line.trim_start().starts_with("//");
                in_template ^= !is_comment && line.matches('`').count() % 2 == 1;
                if verbatim {
                    Some(line)
                } else {
                    Some(line.trim()).filter(|line| !is_comment && !line.is_empty())
                }
            });
            hasher.update(
                serde_json::json!([name, lines.collect::<Vec<_>>()])
                    .to_string()
                    .as_bytes(),
            );
        }
        hasher.finalize()
    }

    /// A unified diff.
    pub fn changes_from(&self, parent: &Self) -> String {
        let names: BTreeSet<_> = parent.0.keys().chain(self.0.keys()).collect();
        let diff = |name: &String| {
            let [old, new] =
                [parent, self].map(|source| source.0.get(name).map_or("", String::as_str));
            TextDiff::from_lines(old, new)
                .unified_diff()
                .header(name, name)
                .to_string()
        };
        names.into_iter().map(diff).collect()
    }
}

/// The files that a proposal may change.
/// `None` for a harness with no fixed file, to which files may also be added.
pub fn editable_files(runner: &Runner) -> Option<&[String]> {
    Some(runner.editable()).filter(|editable| {
        runner
            .harness()
            .files()
            .any(|(name, _)| !editable.iter().any(|file| file == name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: &str) -> Source {
        Source([(ENTRY.into(), text.into())].into())
    }

    #[test]
    fn comments_and_indentation_make_no_new_candidate_but_a_prompts_spacing_does() {
        let print = |text| script(text).fingerprint();
        assert_eq!(
            print("f(`a\nb`);\ng();"),
            print("// A `note.\n  f(`a\nb`);\r\n\n\tg();\n")
        );
        assert_ne!(print("f(`a\nb`);"), print("f(`a\n\nb`);"));
    }

    #[test]
    fn a_default_that_is_set_again_replaces_its_line() {
        let mut source = script("export const params = {};\n");
        for (param, value) in [("a", 1), ("b", 2), ("a", 3)] {
            source.set_default(param, &value.into());
        }
        let lines = "searched[\"b\"].default = 2;\nsearched[\"a\"].default = 3;\n";
        assert_eq!(
            source,
            script(&format!(
                "export const params = {{}};\n{DEFAULTS_BLOCK}{lines}"
            ))
        );
    }
}
