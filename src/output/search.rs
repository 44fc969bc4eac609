//! A search's candidates and its verdict, as text.

use serde_json::json;
use vlrig_search::{Candidate, Outcome, Status};

use super::format::{percent, range, table};

pub fn standing(candidate: &Candidate) -> String {
    let status = json!(candidate.status)
        .as_str()
        .unwrap_or_default()
        .to_owned();
    match candidate.reason.lines().next() {
        Some(reason) if candidate.status != Status::Start => format!("{status}: {reason:.160}"),
        _ => status,
    }
}

pub fn summary(outcome: &Outcome) -> String {
    let row = |candidate: &Candidate| {
        let score = candidate
            .selection
            .map_or(String::new(), |measure| percent(measure.score));
        (
            candidate.name.clone(),
            format!("{score:>6}  {}", standing(candidate)),
        )
    };
    let candidates = table(&outcome.candidates.iter().map(row).collect::<Vec<_>>());
    let (Some(sealed), Some(start)) = (&outcome.sealed, outcome.leaders.first()) else {
        return candidates;
    };
    let champion = &outcome.champion;
    let verdict = if champion == start {
        format!(
            "No candidate took the lead from {start}, which scores {} on {} sealed questions.",
            percent(sealed.start),
            sealed.n
        )
    } else {
        format!(
            "On {} sealed questions {champion} scores {} and {start} {}: {:+.1} points (95% interval {}), against {:+.1} on selection.\nThe gain is {} (one-sided p = {:.4}).",
            sealed.n,
            percent(sealed.champion),
            percent(sealed.start),
            100.0 * sealed.difference,
            range(sealed.interval),
            100.0 * sealed.selection_difference,
            if sealed.confirmed {
                "confirmed"
            } else {
                "not confirmed"
            },
            sealed.p
        )
    };
    format!("{candidates}\n\n{verdict}")
}
