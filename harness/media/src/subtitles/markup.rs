//! Turns a cue's markup into the lines that a player shows. None of them is blank.

use std::sync::LazyLock;

use html5ever::data::NAMED_ENTITIES;
use regex::{Captures, Regex};

use crate::export::one_line;

/// Players honour ASS overrides and escapes in the other formats too, where converters leave them.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
          (?<break> (?i:<br\s*/?>) | \\N )
        | (?<space> \\h )
        | &(?<entity> \#?[0-9A-Za-z]+; )
        | <rt>[^<]*
        | </?[A-Za-z][0-9A-Za-z_]* (?:[.\s][^<>]*)? /?>
        | <[0-9]+:[0-9:.]+>
        | \{ (?:\\|[CcFfoPSsYy]:) [^{}]* \}";
    Regex::new(pattern).expect("the pattern is valid")
});

static OVERRIDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\[Nnh{}]|\{[^{}]*\}").expect("the pattern is valid"));

/// For SubRip, WebVTT and MP4's timed text.
pub fn without_tags(text: &str) -> String {
    lines(&TAG.replace_all(text, |found: &Captures| {
        if let Some(name) = found.name("entity") {
            entity(name.as_str()).unwrap_or_else(|| found[0].to_owned())
        } else if found.name("break").is_some() {
            "\n".to_owned()
        } else {
            found.name("space").map_or("", |_| " ").to_owned()
        }
    }))
}

/// `name` ends in its semicolon.
fn entity(name: &str) -> Option<String> {
    let (first, second) = match name.trim_end_matches(';').strip_prefix('#') {
        Some(number) => match number.strip_prefix(['x', 'X']) {
            Some(hex) => (u32::from_str_radix(hex, 16).ok()?, 0),
            None => (number.parse().ok()?, 0),
        },
        None => *NAMED_ENTITIES.get(name)?,
    };
    let codes = [first, second].into_iter().filter(|&code| code != 0);
    codes.map(char::from_u32).collect()
}

/// For ASS and SSA, where braces also hold comments, and text may be the outline of a drawing.
pub fn without_overrides(text: &str) -> String {
    let (mut shown, mut is_drawing, mut from) = (String::new(), false, 0);
    for found in OVERRIDE.find_iter(text) {
        if !is_drawing {
            shown += &text[from..found.start()];
        }
        from = found.end();
        match found.as_str() {
            r"\N" => shown.push('\n'),
            r"\n" | r"\h" => shown.push(' '),
            brace @ (r"\{" | r"\}") => shown += &brace[1..],
            block => {
                let tags = block.trim_end_matches('}').rsplit('\\');
                let mut scales =
                    tags.filter_map(|it| it.strip_prefix('p')?.trim().parse::<u32>().ok());
                is_drawing = scales.next().map_or(is_drawing, |scale| scale > 0);
            }
        }
    }
    if !is_drawing {
        shown += &text[from..];
    }
    lines(&shown)
}

fn lines(text: &str) -> String {
    // Marks of direction and of byte order show nothing, and would keep a word from matching.
    let is_unseen = |letter: char| {
        matches!(
            letter,
            '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{feff}'
        ) || (letter.is_control() && !letter.is_whitespace())
    };
    let text = text.replace(is_unseen, "");
    let lines = text.lines().map(one_line).filter(|line| !line.is_empty());
    Vec::from_iter(lines).join("\n")
}
