//! Finds the cues in a subtitle file. They keep their line breaks and the file's order.

use std::sync::LazyLock;

use regex::Regex;

use super::{Cue, markup};
use crate::error::Fault;
use crate::limits::MAX_CUES;

/// Characters of a bad line that its error shows.
const QUOTED: usize = 60;

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// A file that was converted to Windows' line ends twice has two returns in each.
static LINE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"\r{0,2}\n|\r"));
/// Perhaps after the cue's number, and perhaps before its position.
static TIMING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[0-9]+\s+)?(-?[0-9]+:[0-9]\S*?)\s*--+>\s*(\S*)"));
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{1,2})(?:[.,:]([0-9]{1,9}))?$")
});

pub fn cues(text: &str) -> Result<Vec<Cue>, Fault> {
    // Files that were joined have a byte-order mark each.
    let lines = || (LINE_END.split(text)).map(|line| line.trim_start_matches('\u{feff}').trim());
    let Some(first) = lines().find(|line| !line.is_empty()) else {
        return Ok(Vec::new());
    };
    if lines().any(|line| line.eq_ignore_ascii_case("[Events]"))
        && !lines().any(|it| TIMING.is_match(it))
    {
        return dialogue(lines());
    }
    let is_webvtt = first.starts_with("WEBVTT");
    match blocks(lines(), is_webvtt)? {
        cues if cues.is_empty() && !is_webvtt => Err(Fault::NotSubtitles),
        cues => Ok(cues),
    }
}

/// SubRip and WebVTT. A cue runs to the next line of times, since blank lines are often missing or
/// doubled.
fn blocks<'a>(lines: impl Iterator<Item = &'a str>, is_webvtt: bool) -> Result<Vec<Cue>, Fault> {
    let mut cues: Vec<Cue> = Vec::new();
    // The lines since the last times, with one blank line for each run of them.
    let mut body: Vec<&str> = Vec::new();
    let (mut is_numbered, mut is_comment) = (false, false);
    for (line, number) in lines.zip(1..) {
        let Some(times) = TIMING.captures(line) else {
            let starts_block = body.last().is_some_and(|it| it.is_empty());
            let word = line.split_whitespace().next();
            is_comment = match word {
                Some("WEBVTT" | "NOTE" | "STYLE" | "REGION") if starts_block => is_webvtt,
                Some(_) => is_comment,
                None => false,
            };
            if !(is_comment || (starts_block && line.is_empty())) {
                body.push(line);
            }
            continue;
        };
        let label = match body[..] {
            [label] | [.., "", label] if is_number(label) && cues.is_empty() => 1,
            [label, ""] | ["", label, ""] if is_number(label) && cues.is_empty() => 2,
            [.., "", label] if is_webvtt || is_number(label) => 1,
            [.., label] if is_numbered && is_number(label) => 1,
            [.., "", label, ""] if is_numbered && is_number(label) => 2,
            _ => 0,
        };
        match cues.last_mut() {
            Some(cue) => cue.text = markup::without_tags(&body[..body.len() - label].join("\n")),
            None => is_numbered = label > 0,
        }
        let example = "00:01:02,500 --> 00:01:04,000";
        let (start, end) = span(&times[1], &times[2]).ok_or_else(|| bad(number, line, example))?;
        push(
            &mut cues,
            Cue {
                start,
                end,
                text: String::new(),
            },
        )?;
        body.clear();
        is_comment = false;
    }
    if let Some(cue) = cues.last_mut() {
        cue.text = markup::without_tags(&body.join("\n"));
    }
    Ok(cues)
}

fn is_number(line: &str) -> bool {
    !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit())
}

/// ASS and SSA, whose `Format` line names the fields. The last is the text, and may hold commas.
fn dialogue<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Cue>, Fault> {
    let mut cues = Vec::new();
    let (mut start, mut end, mut count) = (1, 2, 10);
    for (line, number) in lines.zip(1..) {
        match line.split_once(':') {
            // That of the styles has no times.
            Some(("Format", names)) => {
                let place = |name| {
                    names
                        .split(',')
                        .position(|it| it.trim().eq_ignore_ascii_case(name))
                };
                if let Some(places) = place("Start").zip(place("End")) {
                    ((start, end), count) = (places, names.split(',').count());
                }
            }
            Some(("Dialogue", fields)) => {
                let field = |place| fields.splitn(count, ',').nth(place).unwrap_or("").trim();
                let times = span(field(start), field(end));
                let (start, end) = times.ok_or_else(|| bad(number, line, "0:01:02.50"))?;
                let text = markup::without_overrides(field(count - 1));
                push(&mut cues, Cue { start, end, text })?;
            }
            _ => {}
        }
    }
    Ok(cues)
}

fn span(start: &str, end: &str) -> Option<(f64, f64)> {
    seconds(start).zip(seconds(end))
}

fn seconds(time: &str) -> Option<f64> {
    let parts = TIME.captures(time)?;
    let digits = |part| parts.get(part).map_or("0", |it| it.as_str());
    let number = |part| digits(part).parse::<u64>().ok();
    let whole = 3600 * number(2)? + 60 * number(3)? + number(4)?;
    let sign = parts.get(1).map_or("", |it| it.as_str());
    format!("{sign}{whole}.{}", digits(5)).parse().ok()
}

fn push(cues: &mut Vec<Cue>, cue: Cue) -> Result<(), Fault> {
    if cues.len() == MAX_CUES {
        return Err(Fault::TooManySubtitles);
    }
    cues.push(cue);
    Ok(())
}

fn bad(line: usize, text: &str, example: &'static str) -> Fault {
    let found = text.chars().take(QUOTED).collect();
    Fault::BadTimes {
        line,
        found,
        example,
    }
}
