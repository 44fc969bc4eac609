//! Which language each part of a recording is in.
//!
//! Told the wrong one, Whisper translates. So each window is decoded in the language that is heard
//! in it, and a window that holds several is first cut apart. A few seconds are easily mistaken,
//! so doubtful windows are at last heard again in the main language. No choice depends on the order
//! in which windows finish.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::arch::speech::{LanguageGuess, TICKS_PER_SECOND};
use crate::types::Segment;

/// A passage is set apart if another language is this much likelier in it than its window's. A
/// needless cut costs only time, since each part is then judged alone.
const ODDS_TO_CUT: f32 = 5.0;
/// A window of one second keeps a language other than the main one if it is this much likelier.
/// One of ten seconds needs a tenth of that.
const ODDS_TO_DIFFER: f32 = 60.0;

/// Each window's segments, and how its language was found, by its first tick.
pub type Drafts = BTreeMap<usize, (Option<Detection>, Vec<Segment>)>;

/// A window whose language was not given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Detection {
    pub ticks: Range<usize>,
    pub impression: LanguageGuess,
}

/// The ticks at which a window goes into or out of the language that the `whole` of it seems to be in.
pub fn changes(
    whole: &LanguageGuess,
    passages: &[Range<usize>],
    heard: &[LanguageGuess],
) -> Vec<usize> {
    let differs = |at: usize| heard[at].rules_out(&whole.language, ODDS_TO_CUT);
    let changes = (1..heard.len()).filter(|&at| match (differs(at - 1), differs(at)) {
        (true, true) => heard[at].rules_out(&heard[at - 1].language, ODDS_TO_CUT),
        (before, after) => before != after,
    });
    changes.map(|at| passages[at].start).collect()
}

/// The language that most is said in. Words invented for music count little, being few and unsure.
pub fn main_language<'a>(segments: impl Iterator<Item = &'a Segment>) -> Option<String> {
    let mut amounts = BTreeMap::<_, f64>::new();
    for segment in segments {
        let sure = segment.words.iter().map(|word| f64::from(word.probability));
        *amounts.entry(&segment.language).or_default() += sure.sum::<f64>();
    }
    let most = amounts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    most.map(|(language, _)| language.clone())
}

/// The windows that were taken for another language than `main`, on too little evidence.
pub fn doubtful(drafts: &Drafts, main: &str) -> Vec<Range<usize>> {
    let is_doubtful = |Detection { ticks, impression }: &&Detection| {
        let seconds = ticks.len() as f32 / TICKS_PER_SECOND as f32;
        impression.language != main && !impression.rules_out(main, ODDS_TO_DIFFER / seconds)
    };
    let detections = drafts.values().filter_map(|(it, _)| it.as_ref());
    (detections.filter(is_doubtful).map(|it| it.ticks.clone())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Of sound that is Welsh with this probability, and otherwise English.
    fn welsh(share: f32) -> LanguageGuess {
        let impression = json!({
            "language": if share > 0.5 { "cy" } else { "en" }, "certainty": share.max(1.0 - share),
            "no_speech": 0.0, "shares": {"cy": share, "en": 1.0 - share},
        });
        serde_json::from_value(impression).unwrap()
    }

    #[test]
    fn a_short_window_needs_more_evidence_to_leave_the_main_language() {
        for (seconds, share, is_doubtful) in [
            (1, 0.95, true),
            (1, 0.99, false),
            (10, 0.95, false),
            (10, 0.7, true),
            (1, 0.4, false),
        ] {
            let detection = Detection {
                ticks: 0..seconds * TICKS_PER_SECOND,
                impression: welsh(share),
            };
            let drafts = Drafts::from([(0, (Some(detection), Vec::new()))]);
            let found = !doubtful(&drafts, "en").is_empty();
            assert_eq!(found, is_doubtful, "{seconds} s at {share}");
        }
    }

    #[test]
    fn a_window_is_cut_only_around_what_is_clearly_in_another_language() {
        let passages = [0..10, 10..20, 20..30, 30..40, 40..50];
        let heard = [0.1, 0.7, 0.9, 0.95, 0.2].map(welsh);
        assert_eq!(changes(&welsh(0.2), &passages, &heard), [20, 40]);
    }
}
