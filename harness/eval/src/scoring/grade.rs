//! From a reply to a prediction and its score.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use vlrig_runtime::{lists_labels, normal_label, parse_choice, parse_labels};

use super::extract::{self, announced_first, relative_accuracy};
use super::normalize::normal_text;
use super::{count, open};
use crate::dataset::question::yes_or_no;
use crate::dataset::{Answer, Question, Scorer, motion, options_within};
use crate::stats::mean;

/// Of a reply that only a judge can score, the prediction shows so many characters.
const SHOWN_OF_REPLY: usize = 120;

/// What a reply was read as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Predicted {
    /// A letter, a label, a value, or the normal form of an open answer.
    One(String),
    /// The labels, where several may be given.
    Several(Vec<String>),
}

impl Predicted {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Several(several) => several,
        }
    }
}

impl Question {
    /// How many answers a reply may give.
    pub(crate) fn max_answers(&self) -> usize {
        self.labelling
            .as_ref()
            .map_or(1, |labelling| labelling.most)
    }

    pub(crate) fn needs_judge(&self) -> bool {
        self.has_answer() && self.scorer.is_some_and(Scorer::needs_judge)
    }

    /// Whether a judge can stand in for the rules that read a reply.
    pub(crate) fn judge_can_read(&self) -> bool {
        self.scorer != Some(Scorer::Exact)
            && matches!(
                self.answer,
                Answer::Choice(_) | Answer::YesNo(_) | Answer::Measure(_)
            )
    }

    /// The options, which may be written in the question. If they cannot be found there, letters
    /// up to D or the right one stand for options without a text.
    pub(crate) fn choices(&self) -> Cow<'_, [String]> {
        let (Answer::Choice(letter), []) = (&self.answer, &self.options[..]) else {
            return Cow::Borrowed(&self.options);
        };
        let (mut options, needed) = (options_within(&self.question), ('A'..=*letter).count());
        if options.len() < needed.max(2) {
            options = vec![String::new(); needed.max(4)];
        }
        Cow::Owned(options)
    }

    /// `None` is a parse failure. Boxes and spans need more than the reply, and are left to the grader.
    pub(crate) fn predict(&self, reply: &str) -> Option<Predicted> {
        let one = |text: Option<String>| text.map(Predicted::One);
        if self.needs_judge() || !self.has_answer() && self.options.is_empty() {
            let said = extract::strip_thinking(reply).trim();
            return one((!said.is_empty()).then(|| said.chars().take(SHOWN_OF_REPLY).collect()));
        }
        match &self.answer {
            Answer::Hidden if self.labelling.is_some() => self.labels_in(reply),
            Answer::Choice(_) | Answer::Unlisted(_) | Answer::Hidden => {
                one(parse_choice(reply, &self.choices()).map(String::from))
            }
            Answer::Count(_) => {
                let count = |text: &str| count::read(text, &self.question);
                one(announced_first(reply, count).map(|it| it.to_string()))
            }
            Answer::YesNo(_) => {
                one(announced_first(reply, extract::meant_yes_or_no).map(yes_or_no))
            }
            Answer::Measure(_) => {
                one(announced_first(reply, extract::scaled_measurement).map(|it| it.to_string()))
            }
            Answer::Motion(_) => {
                one(motion::parse(extract::final_answer(reply)).map(|it| motion::format(&it)))
            }
            Answer::Boxes(_) | Answer::Spans(_) => None,
            Answer::Texts(accepted) => one(open::read(reply, accepted)),
            Answer::Labels(_) => self.labels_in(reply),
        }
    }

    fn labels_in(&self, reply: &str) -> Option<Predicted> {
        let named = parse_labels(reply, &self.options);
        let labels: Vec<_> = named
            .into_iter()
            .map(|index| self.options[index].clone())
            .collect();
        let first = labels.first()?.clone();
        let is_hedged = labels.len() > 1 && lists_labels(reply, &self.options);
        Some(if self.max_answers() > 1 || is_hedged {
            Predicted::Several(labels)
        } else {
            Predicted::One(first)
        })
    }

    /// The prediction and its score under [`Grading::published`](crate::Grading::published).
    pub(crate) fn graded_as_published(&self, reply: &str) -> (Option<Predicted>, f64) {
        let predicted = match (self.predict(reply), &self.answer) {
            (Some(Predicted::Several(labels)), _) if self.max_answers() == 1 => {
                labels.into_iter().next().map(Predicted::One)
            }
            (_, Answer::Count(_)) => extract::count(reply).map(|it| Predicted::One(it.to_string())),
            (_, Answer::YesNo(_)) => {
                extract::yes_or_no(reply).map(|it| Predicted::One(yes_or_no(it)))
            }
            (_, Answer::Measure(_)) => {
                extract::measurement(reply).map(|it| Predicted::One(it.to_string()))
            }
            (predicted, _) => predicted,
        };
        let score = self.closeness(predicted.as_ref());
        (predicted, score)
    }

    /// Each right answer in its normal form, with what giving it adds to the score. Where several
    /// labels are wanted the score is recall, so a wrong one within the allowed number costs nothing.
    pub(crate) fn credits(&self) -> Vec<(String, f64)> {
        let mut right: Vec<String> = match &self.answer {
            Answer::Choice(letter) => vec![letter.to_string()],
            Answer::Texts(texts) => texts.iter().map(|text| normal_text(text)).collect(),
            Answer::Labels(labels) => labels.iter().map(|label| normal_label(label)).collect(),
            Answer::Count(_) | Answer::YesNo(_) => vec![self.answer_text()],
            _ => Vec::new(),
        };
        right.sort_unstable();
        right.dedup();
        let credit = if self.max_answers() > 1 {
            1.0 / right.len() as f64
        } else {
            1.0
        };
        right.into_iter().map(|answer| (answer, credit)).collect()
    }

    /// How many of the right answers were given, and how many there are to give.
    fn hits(&self, predicted: Option<&Predicted>) -> (f64, f64) {
        let given = predicted.map_or(&[][..], Predicted::as_slice);
        let is_given = |right: &String| match self.answer {
            Answer::Labels(_) => given.iter().any(|label| normal_label(label) == *right),
            _ => given.contains(right),
        };
        let right = self.credits();
        let wanted = if self.max_answers() > 1 {
            right.len().max(1)
        } else {
            1
        };
        let hits = right.iter().filter(|(answer, _)| is_given(answer)).count();
        (hits.min(wanted) as f64, wanted as f64)
    }

    /// Naming more labels than are allowed is no answer, or naming all would score 1.
    pub(crate) fn score(&self, predicted: Option<&Predicted>) -> f64 {
        self.closeness(predicted.filter(|it| it.as_slice().len() <= self.max_answers()))
    }

    fn closeness(&self, predicted: Option<&Predicted>) -> f64 {
        let text = || predicted?.as_slice().first();
        let closeness = match self.answer {
            Answer::Measure(truth) => {
                text().and_then(|text| Some(relative_accuracy(text.parse().ok()?, truth)))
            }
            Answer::Motion(truth) => text().and_then(|text| {
                let axes = motion::parse(text)?.into_iter().zip(truth);
                mean(axes.map(|(given, truth)| relative_accuracy(given, truth)))
            }),
            _ => {
                let (hits, wanted) = self.hits(predicted);
                Some(hits / wanted)
            }
        };
        closeness.unwrap_or(0.0)
    }

    /// Unlike the score, this falls with each wrong label.
    pub(crate) fn f1(&self, predicted: Option<&Predicted>) -> f64 {
        let (hits, wanted) = self.hits(predicted);
        let given = predicted.map_or(0, |predicted| predicted.as_slice().len());
        2.0 * hits / (wanted + given as f64)
    }

    /// The expected score of as many options as may be given, drawn at random.
    pub(crate) fn chance(&self) -> f64 {
        let options = self.choices().len().max(1) as f64;
        match self.answer {
            Answer::Choice(_) => 1.0 / options,
            Answer::YesNo(_) => 0.5,
            Answer::Labels(_) => {
                let drawn = (self.max_answers() as f64 / options).min(1.0);
                let offered = |label: &String| self.score(Some(&Predicted::One(label.clone())));
                drawn * self.options.iter().map(offered).sum::<f64>()
            }
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use vlrig_runtime::Labelling;

    use super::*;

    fn strings(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|text| text.to_string()).collect()
    }

    fn graded(question: &Question, reply: &str) -> (f64, f64) {
        let predicted = question.predict(reply);
        (
            question.score(predicted.as_ref()),
            question.f1(predicted.as_ref()),
        )
    }

    fn labelling(truth: &[&str], most: usize) -> Question {
        let mut question = Question::new("1", "Which?", Answer::Labels(strings(truth)));
        question.options = strings(&["happy", "sad", "fear", "anger", "neutral"]);
        question.labelling = Some(Labelling {
            noun: "emotion".into(),
            fewest: 1,
            most,
        });
        question
    }

    #[test]
    fn an_open_answer_ignores_case_articles_and_punctuation_but_not_signs() {
        let question = Question::new("1", "What?", Answer::Texts(strings(&["red car", "-3.5"])));
        let scores = [
            "The Red car.",
            "<think>hm</think> \"-3.5\"",
            "3.5",
            "-35",
            "car",
            "",
        ]
        .map(|reply| graded(&question, reply).0);
        assert_eq!(scores, [1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn several_labels_score_recall_and_only_f1_punishes_extras() {
        let question = labelling(&["sad", "fear"], 3);
        assert_eq!(
            graded(&question, "<answer>sadness</answer>"),
            (0.5, 2.0 / 3.0)
        );
        assert_eq!(
            graded(&question, "<answer>fear, sad, happy</answer>"),
            (1.0, 0.8)
        );
        assert_eq!(question.chance(), 0.6);
    }

    #[test]
    fn more_labels_than_are_allowed_score_only_as_published() {
        let cases = [
            (2, "sad, happy, fear, anger, neutral", 1.0),
            (2, "<answer>B, A, C</answer>", 1.0),
            (2, "She is happy, sad and full of fear.", 1.0),
            (1, "<answer>sad, happy</answer>", 1.0),
            (1, "Sad or happy.", 1.0),
            (1, "<answer>happy, sad</answer>", 0.0),
        ];
        for (most, reply, published) in cases {
            let question = labelling(&["sad"], most);
            assert_eq!(graded(&question, reply).0, 0.0, "{reply}");
            assert_eq!(question.graded_as_published(reply).1, published, "{reply}");
        }
    }

    #[test]
    fn a_count_in_words_is_read_unless_as_published() {
        let question = Question::new("1", "How many?", Answer::Count(21));
        let scores = ["I see twenty-one cats.", "Twenty-one or two", "21"].map(|reply| {
            (
                graded(&question, reply).0,
                question.graded_as_published(reply).1,
            )
        });
        assert_eq!(scores, [(1.0, 0.0), (0.0, 0.0), (1.0, 1.0)]);
    }

    #[test]
    fn an_announced_answer_beats_its_explanation_unless_as_published() {
        let [yes, no] = [true, false].map(Answer::YesNo);
        let cases = [
            (
                Answer::Count(3),
                "Answer: 3. I looked at 8 frames.",
                1.0,
                0.0,
            ),
            (
                Answer::Count(3),
                "**Answer:** 3 cats\nSeen from 2 sides.",
                1.0,
                0.0,
            ),
            (Answer::Count(12), "12 apples, in 3 rows.", 1.0, 0.0),
            (Answer::Count(3), "12 apples, in 3 rows.", 0.0, 1.0),
            (Answer::Count(5), "Answer: 2 left, 3 right, so 5.", 1.0, 1.0),
            (Answer::Count(2), "Answer:\n1. A cat\n2. A dog", 1.0, 1.0),
            (Answer::Count(1), "The one on the left is hidden.", 0.0, 0.0),
            (Answer::Count(0), "There are no cats.", 1.0, 0.0),
            (Answer::Count(0), "There are no fewer than two.", 0.0, 0.0),
            (Answer::Count(2), "Two dozen.", 0.0, 0.0),
            (Answer::Count(2000), "2 thousand", 1.0, 0.0),
            (Answer::Count(2), "2 thousand", 0.0, 1.0),
            (Answer::Measure(1500.0), "About 1.5 thousand mm.", 1.0, 0.0),
            (Answer::Measure(1.5), "About 1.5 thousand mm.", 0.0, 1.0),
            (
                Answer::Measure(2.5),
                "The answer is 2.5 m. It is in frame 9.",
                1.0,
                0.0,
            ),
            (
                yes.clone(),
                "There is no dog, but a cat. Answer: yes",
                1.0,
                0.0,
            ),
            (yes.clone(), "No, wait. The answer is yes.", 1.0, 0.0),
            (yes, "No doubt, yes.", 1.0, 0.0),
            (no.clone(), "I have no way to tell.", 0.0, 1.0),
            (no, "There is no cat.", 1.0, 1.0),
        ];
        for (answer, reply, score, published) in cases {
            let question = Question::new("1", "Which?", answer);
            let scores = (
                graded(&question, reply).0,
                question.graded_as_published(reply).1,
            );
            assert_eq!(scores, (score, published), "{reply}");
        }
    }

    #[test]
    fn one_label_in_running_text_is_the_first_given() {
        let question = labelling(&["sad"], 1);
        assert_eq!(graded(&question, "Happy, after a sad start."), (0.0, 0.0));
        assert_eq!(graded(&question, "Sad, after a happy start."), (1.0, 1.0));
        assert_eq!(question.chance(), 0.2);
    }
}
