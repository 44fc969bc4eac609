//! The stretches of a question's media that its reply rests on.

use vlrig_models::Channel;

use super::Details;
use crate::item::{Citation, Item};
use crate::outcome::Outcome;
use crate::trace::{Call, Phase};

impl Outcome {
    /// The harness's `details.citations` in its order, even if that list is empty. Without one, the
    /// frames, pictures and quotes of its last call, by medium and time.
    pub fn citations(&self, item: &Item) -> Vec<Citation> {
        let last_call = self.trace.calls().next_back();
        let last_call = last_call.filter(|call| call.phase == Phase::Answer);
        let cited = Details::of(&self.details).citations;
        let cited = cited.or_else(|| last_call.map(shown_in));
        let checked = |citation: Citation| {
            let duration = item.media.get(citation.medium)?.duration();
            within(citation, duration)
        };
        cited.into_iter().flatten().filter_map(checked).collect()
    }
}

fn shown_in(call: &Call) -> Vec<Citation> {
    let frames = (call.frame_media.iter()).zip(call.frame_times.iter().copied());
    let pictures = call.picture_media.iter().map(|medium| (medium, 0.0));
    let seen = frames.chain(pictures).map(|(&medium, time)| Citation {
        medium,
        start: time,
        end: time,
        source: Some(Channel::Picture),
        text: None,
    });
    let quoted = call.quotes.iter().map(|quote| Citation {
        medium: quote.medium,
        start: quote.start,
        end: quote.end,
        source: Some(quote.source),
        text: Some(quote.text.clone()),
    });
    let mut all = Vec::from_iter(seen.chain(quoted));
    all.sort_by(|a, b| a.medium.cmp(&b.medium).then(a.start.total_cmp(&b.start)));
    all.dedup();
    all
}

/// The part of it that lies in a medium of this length, if any does.
fn within(citation: Citation, duration: f64) -> Option<Citation> {
    let Citation { start, end, .. } = citation;
    (start <= end && start <= duration && end >= 0.0).then(|| Citation {
        start: start.max(0.0),
        end: end.min(duration),
        ..citation
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_citation_is_cut_to_its_medium_and_dropped_if_nothing_is_left() {
        let details = json!({"citations": [
            {"medium": 0, "start": -2, "end": 3, "source": "speech", "text": "Hello"},
            {"medium": 0, "start": 8, "end": 99},
            {"medium": 0},
            {"medium": 0, "start": 11, "end": 12},
            {"medium": 0, "start": -3, "end": -1},
            {"medium": 0, "start": 5, "end": 4},
            {"medium": -1, "start": 1, "end": 2},
            {"medium": 0, "start": null, "end": 2},
        ]});
        let cited = Details::of(&details).citations.unwrap().into_iter();
        let kept = cited.filter_map(|citation| within(citation, 10.0));
        let spans = Vec::from_iter(kept.map(|it| [it.start, it.end]));
        assert_eq!(spans, [[0.0, 3.0], [8.0, 10.0], [0.0, 0.0]]);
    }
}
