//! Spans of time: reading one from a reply, and how well it fits the true ones.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use vlrig_runtime::Details;

use super::extract::final_answer;
use crate::dataset::evidence::seconds;
use crate::dataset::{Answer, Question};
use crate::text::pattern;

pub type Span = [f64; 2];

/// With less of its span inside the evidence, a right option does not count as grounded.
pub const MIN_IOP: f64 = 0.5;

/// The best intersection over the union, and over the predicted span alone, with any true span.
#[derive(Clone, Copy, Default)]
pub struct Overlap {
    pub iou: f64,
    pub iop: f64,
}

impl Question {
    /// The span that the reply states, or else the harness's main citation.
    pub(crate) fn span_in(&self, reply: &str, details: &Value) -> Option<Span> {
        let cited = || {
            let citation = Details::of(details)
                .citations?
                .into_iter()
                .find(|it| it.medium == 0)?;
            Some([citation.start, citation.end])
        };
        // An option may hold numbers of its own.
        let quotable = self
            .options
            .iter()
            .filter(|it| it.contains(char::is_alphabetic));
        let said = quotable.fold(final_answer(reply).to_owned(), |said, option| {
            said.replace(option, " ")
        });
        read(&said).or_else(cited)
    }

    pub(crate) fn overlap(&self, predicted: Option<Span>) -> Overlap {
        let truths = match &self.answer {
            Answer::Spans(spans) => spans,
            _ => &self.evidence,
        };
        let Some([start, end]) = predicted else {
            return Overlap::default();
        };
        truths.iter().fold(Overlap::default(), |best, &[from, to]| {
            let shared = end.min(to) - start.max(from);
            // NExT-GQA counts an instant within the evidence as wholly inside.
            let iop = if start < end {
                shared / (end - start)
            } else {
                f64::from(shared >= 0.0)
            };
            Overlap {
                iou: best.iou.max(shared / (end.max(to) - start.min(from))),
                iop: best.iop.max(iop),
            }
        })
    }
}

/// The first two times that are joined as a range or, failing that, the only two.
fn read(text: &str) -> Option<Span> {
    const TIME: &str = r"(?i)\b([0-9]+(?::[0-9]{2}){0,2}(?:\.[0-9]+)?)(?: ?(m(?:in(?:ute)?s?)?)\b(?: ?([0-9]+(?:\.[0-9]+)?) ?s(?:ec(?:ond)?s?)?\b)?| ?s(?:ec(?:ond)?s?)?\b)?";
    static TIMES: LazyLock<Regex> = LazyLock::new(|| pattern(TIME));
    static JOINT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?i)^[\s*"'\])]*(?:[-–—~]+>?|to|until|till|through|and|(?:[,;.]|and)?[\s*"'\w]{0,24}\bend(?:s|ing)?(?:[ _]time)?\b[\s\w]{0,8}?)[\s*"':=\[(]*$"#,
        )
    });
    static CUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\banswer(?: is\b|[ *]*:)"));
    let announced = CUE
        .find_iter(text)
        .last()
        .and_then(|cue| read(&text[cue.end()..]));
    if announced.is_some() {
        return announced;
    }
    let times = Vec::from_iter(TIMES.captures_iter(text));
    let is_range = |pair: &&[Captures]| {
        JOINT.is_match(&text[pair[0].get_match().end()..pair[1].get_match().start()])
    };
    let pair = times
        .windows(2)
        .find(is_range)
        .or((times.len() == 2).then_some(&times))?;
    // In "2 to 3 minutes" the unit is that of both.
    let is_bare = pair[0][0] == pair[0][1] && pair[1].get(3).is_none();
    let value = |time: &Captures, is_minutes: bool| {
        let unit = if is_minutes && !time[1].contains(':') {
            60.0
        } else {
            1.0
        };
        Some(seconds(&time[1])? * unit + time.get(3).map_or(Some(0.0), |it| seconds(it.as_str()))?)
    };
    let in_minutes = |time: &Captures| time.get(2).is_some();
    let start = value(
        &pair[0],
        in_minutes(&pair[0]) || is_bare && in_minutes(&pair[1]),
    )?;
    let end = value(&pair[1], in_minutes(&pair[1]))?;
    Some([start.min(end), start.max(end)])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_span_is_read_as_models_write_it() {
        for (reply, span) in [
            (
                "The event happens in the 24.3 - 30.4 seconds.",
                Some([24.3, 30.4]),
            ),
            ("24.3s-30.4s", Some([24.3, 30.4])),
            ("[2, 7.5]", Some([2.0, 7.5])),
            ("From 0:58 to 1:02:03.5, in 2 shots", Some([58.0, 3723.5])),
            ("The 2 men meet between 4 and 9 seconds.", Some([4.0, 9.0])),
            (
                "Frame 3 shows it. It starts at 4 s and ends at 9 s.",
                Some([4.0, 9.0]),
            ),
            (
                r#"{"take": 1, "start_time": 4.5, "end_time": 9}"#,
                Some([4.5, 9.0]),
            ),
            ("Not 1-2 or 3-4. Answer: 9 to 5", Some([5.0, 9.0])),
            ("2 to 3 minutes", Some([120.0, 180.0])),
            ("50 s to 1 min 20 s", Some([50.0, 80.0])),
            ("At 12 seconds.", None),
            ("I see 1 man, 2 cats, 3 dogs.", None),
        ] {
            assert_eq!(read(reply), span, "{reply}");
        }
    }

    #[test]
    fn the_best_true_span_counts_and_a_citation_stands_in() {
        let question = Question::new("1", "When?", Answer::Spans(vec![[0.0, 2.0], [10.0, 20.0]]));
        let fit = |span| {
            let Overlap { iou, iop } = question.overlap(Some(span));
            (iou, iop)
        };
        assert_eq!(
            [[15.0, 30.0], [12.0, 12.0], [4.0, 6.0]].map(fit),
            [(0.25, 1.0 / 3.0), (0.0, 1.0), (0.0, 0.0)]
        );
        let details = json!({"citations": [{"medium": 0, "start": 3, "end": 4}]});
        assert_eq!(
            ["Early on.", "1-2"].map(|it| question.span_in(it, &details)),
            [Some([3.0, 4.0]), Some([1.0, 2.0])]
        );
    }
}
