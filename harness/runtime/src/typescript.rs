//! Writes TypeScript declarations from Rust types, for the tests that keep the committed ones current.
//!
//! `ts-rs` gives each type on one line. People and proposers read these files, so this lays them
//! out as the hand-written declarations around them are.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use regex::{NoExpand, Regex};
use ts_rs::{Config, TS, TypeVisitor};

const COMMAND: &str = "VLRIG_UPDATE_TYPES=1 cargo test --release -p vlrig-runtime --lib typescript";

/// Fails unless the file is what `generate` makes of it. With `VLRIG_UPDATE_TYPES`, rewrites it.
pub fn assert_current(relative: &str, generate: impl FnOnce(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(relative);
    let committed = fs::read_to_string(&path).unwrap_or_default();
    let generated = generate(&committed);
    if generated != committed {
        let may_write = env::var_os("VLRIG_UPDATE_TYPES").is_some();
        assert!(may_write, "{} is stale; run {COMMAND}", path.display());
        fs::write(path, generated).unwrap();
    }
}

/// Declarations with their comments, by name.
#[derive(Default)]
pub struct Declarations(BTreeMap<String, String>);

impl Declarations {
    /// Adds `T` and the named types of its fields.
    pub fn add<T: TS + 'static>(&mut self) -> &mut Self {
        self.visit::<T>();
        self
    }

    pub fn add_parts_of<T: TS + 'static>(&mut self) {
        T::visit_dependencies(self);
    }

    /// A file of nothing but these.
    pub fn module(&self, source: &str) -> String {
        let declarations: String = self.0.values().map(|text| format!("\n{text}")).collect();
        format!("// Generated from {source} by\n// {COMMAND}\n{declarations}")
    }

    /// `text` with each of these in place of the interface of its name, within a `declare module`.
    pub fn update(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.into(), |text, (name, declaration)| {
                let comment = r"  /\*\*.*\n(?:   \*.*\n)*";
                let body = r"\{(?:\}|\n(?:.*\n)*?  \})\n";
                let old = format!("(?m)^(?:{comment})?  export interface {name} {body}");
                let old = Regex::new(&old).unwrap();
                assert!(
                    old.is_match(&text),
                    "write `export interface {name} {{}}` where it belongs, and run {COMMAND}"
                );
                old.replace(&text, NoExpand(&indent(declaration))).into()
            })
    }
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Only a derived type has a path; the others are built into TypeScript.
        if T::output_path().is_none() {
            return;
        }
        let config = Config::new().with_large_int("number");
        let (name, definition) = (T::ident(&config), tidy(&T::inline(&config)));
        let declaration = match members(&definition) {
            Some(members) => format!("export interface {name} {{\n{}}}\n", indent(&members)),
            None => format!(
                "export type {name} = {};\n",
                definition.replace(", }", " }")
            ),
        };
        let comment = tidy(&T::docs().unwrap_or_default());
        if self.0.insert(name, comment + &declaration).is_none() {
            T::visit_dependencies(self);
        }
    }
}

/// Puts a short comment on one line, and writes `T[]` for `Array<T>`.
fn tidy(text: &str) -> String {
    let short_comment = Regex::new(r"/\*\*\n \*(.*)\n \*/").unwrap();
    let array = Regex::new(r"Array<(\w+)>").unwrap();
    let text = short_comment.replace_all(text, "/**$1 */");
    array.replace_all(&text, "$1[]").into()
}

/// The comments and fields of an object type, one under the other. `None` for any other type.
fn members(definition: &str) -> Option<String> {
    let mut rest = definition.strip_prefix('{')?.trim_start();
    let mut members = String::new();
    while rest != "}" {
        let (end, ending) = match rest.starts_with("/**") {
            true => (rest.find("*/")? + 2, "\n"),
            false => (end_of_field(rest)?, ";\n"),
        };
        members.extend([&rest[..end], ending]);
        rest = rest[end..].trim_start_matches([',', ' ', '\n']);
    }
    Some(members)
}

/// The first comma outside brackets, unless the enclosing object ends before it.
fn end_of_field(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (index, character) in text.char_indices() {
        match character {
            '{' | '[' | '(' | '<' => depth += 1,
            '}' | ']' | ')' | '>' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => return Some(index),
            _ => {}
        }
    }
    None
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
