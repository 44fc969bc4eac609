//! The places of pictures in a question. Pictures are shown before the text, so each place is given
//! its picture's number.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::pattern;

pub(super) const MARK: &str = "<image>";

/// Each costs a pass over the question.
const MAX_INDICES: usize = 1000;

fn label(number: usize) -> String {
    format!("[picture {number}]")
}

/// Whether marks stand within a question or in its `others`, and not just all before or all after it.
pub(super) fn are_interleaved<'a>(
    question: &str,
    mut others: impl Iterator<Item = &'a String>,
) -> bool {
    static OUTER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:\s*<image>)+|[.?!:\n](?:\s*<image>)+\s*$"));
    OUTER.replace(question, "").contains(MARK) || others.any(|text| text.contains(MARK))
}

/// Numbers the marks through all of `texts`.
pub(super) fn number<'a>(texts: impl Iterator<Item = &'a mut String>) {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| pattern(MARK));
    let mut count = 0;
    for text in texts {
        let next = |_: &Captures| {
            count += 1;
            label(count)
        };
        *text = MARKS.replace_all(text, next).into_owned();
    }
}

/// Follows ERQA's `visual_indices`: for each picture, how many characters come before it.
pub(super) fn insert(question: &mut String, indices: &str) {
    let indices = indices.split(|c: char| !c.is_ascii_digit() && c != '.');
    let indices = indices.filter_map(|it| it.parse::<f64>().ok());
    let byte = |index: f64| question.char_indices().nth(index as usize).map(|it| it.0);
    let offsets = indices.map(|index| byte(index).unwrap_or(question.len()));
    let mut places = Vec::from_iter(offsets.take(MAX_INDICES).zip(1..));
    places.sort_unstable();
    if question.contains(MARK) || places.iter().all(|&(offset, _)| offset == 0) {
        return;
    }
    for (offset, number) in places.into_iter().rev() {
        question.insert_str(offset, &label(number));
    }
}
