//! One question of a dataset, with all that a harness must not see.

use serde::{Deserialize, Serialize};
use vlrig_runtime::Labelling;

use super::{Boxes, Scorer, motion};

/// Runs store this as it serialises, so fields are only added, with a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    pub id: String,
    pub question: String,
    /// The options' texts, without letters. Empty for an open question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    pub answer: Answer,
    /// Named as in the dataset, so that a run does not depend on where the files lie.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub media: Vec<String>,
    /// The part of its videos and sounds that it is about. Its other times count from that start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clip: Option<Clip>,
    /// Questions of one group are not independent: splits keep them together, and intervals count
    /// them as one cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Where the first video shows the answer: each a start and an end, in seconds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<[f64; 2]>,
    /// Present if the options are labels, of which a reply names one or several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labelling: Option<Labelling>,
    /// Present in a benchmark whose headline is a mean over tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// Present if a benchmark's name or a setting chose one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scorer: Option<Scorer>,
    /// In HallusionBench, the figure and the question whose rows must all be right.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// The right option's letter, from `A`.
    Choice(char),
    /// The accepted answers to an open question.
    Texts(Vec<String>),
    /// The true labels, spelt as in the options where they are among them.
    Labels(Vec<String>),
    Count(u64),
    YesNo(bool),
    /// A quantity, which a reply should come close to.
    Measure(f64),
    /// A camera's motion right, up and forward, and its turn right and up.
    Motion([f64; 5]),
    Boxes(Boxes),
    /// When something happens: each a start and an end, of which a reply should match one.
    Spans(Vec<[f64; 2]>),
    /// A published answer that is none of the options, so that no reply is right.
    Unlisted(String),
    /// It is not known, so a reply gets no score.
    Hidden,
}

/// In seconds of the whole file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clip {
    pub start: f64,
    pub end: Option<f64>,
}

impl Clip {
    /// What follows a file's name to name this part of it, as in a link to a video.
    pub(crate) fn fragment(self) -> String {
        let end = self.end.map_or(String::new(), |end| format!(",{end}"));
        format!("#t={}{end}", self.start)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// Whether the published harnesses were developed on this task.
    pub seen: bool,
}

impl Question {
    pub fn new(id: impl Into<String>, question: impl Into<String>, answer: Answer) -> Self {
        Self {
            id: id.into(),
            question: question.into(),
            options: Vec::new(),
            answer,
            media: Vec::new(),
            clip: None,
            group: None,
            tags: Vec::new(),
            evidence: Vec::new(),
            labelling: None,
            task: None,
            scorer: None,
            sets: Vec::new(),
        }
    }

    /// The names under which a run records its media. Each clip of a file is a medium of its own.
    pub fn medium_names(&self) -> Vec<String> {
        let fragment = self.clip.map_or(String::new(), Clip::fragment);
        Vec::from_iter(self.media.iter().map(|name| format!("{name}{fragment}")))
    }

    pub(crate) fn asks_for_span(&self) -> bool {
        matches!(self.scorer, Some(Scorer::Span | Scorer::Grounded))
    }

    pub fn has_answer(&self) -> bool {
        self.answer != Answer::Hidden
    }

    /// The right option's text, the right texts or labels with commas between them, or the
    /// right value.
    pub fn answer_text(&self) -> String {
        match &self.answer {
            Answer::Choice(letter) => {
                let right = ('A'..='Z')
                    .zip(&self.options)
                    .find(|(own, _)| own == letter);
                right.map_or(letter.to_string(), |(_, text)| text.clone())
            }
            Answer::Texts(texts) | Answer::Labels(texts) => texts.join(", "),
            Answer::Count(count) => count.to_string(),
            Answer::YesNo(yes) => yes_or_no(*yes),
            Answer::Measure(number) => number.to_string(),
            Answer::Motion(amounts) => motion::format(amounts),
            Answer::Boxes(boxes) => counted(boxes.objects.len()),
            Answer::Spans(spans) => Vec::from_iter(spans.iter().copied().map(span_text)).join(", "),
            Answer::Unlisted(text) => text.clone(),
            Answer::Hidden => "not given".into(),
        }
    }
}

pub(crate) fn span_text(span: [f64; 2]) -> String {
    let [start, end] = span.map(|time| (time * 1000.0).round() / 1000.0);
    format!("{start}-{end}")
}

pub(crate) fn yes_or_no(yes: bool) -> String {
    if yes { "yes" } else { "no" }.into()
}

pub(crate) fn counted(boxes: usize) -> String {
    format!("{boxes} box{}", if boxes == 1 { "" } else { "es" })
}

/// A number that can be a count.
pub(crate) fn whole(number: f64) -> Option<u64> {
    ((0.0..1e15).contains(&number) && number.fract() == 0.0).then_some(number as u64)
}
