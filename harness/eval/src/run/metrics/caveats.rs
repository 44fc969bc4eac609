//! Caveats on a score: what lowers it and is no fault of the model or the harness.

use crate::run::record::ItemResult;

/// Counts of answered items.
#[derive(Clone, Copy, Default)]
pub struct Caveats {
    pub truncated: usize,
    pub media_warnings: usize,
    /// Those whose evidence was quoted, and those that missed it before quotes were counted.
    quoted: usize,
    uncounted: usize,
    scored: usize,
}

impl Caveats {
    pub fn of<'a>(items: impl Iterator<Item = &'a ItemResult>) -> Self {
        items.fold(Self::default(), |counts, item| Self {
            truncated: counts.truncated + usize::from(item.truncated),
            media_warnings: counts.media_warnings + usize::from(!item.warnings.is_empty()),
            quoted: counts.quoted + usize::from(item.evidence.is_some_and(|it| it.is_quoted())),
            uncounted: counts.uncounted
                + usize::from(
                    item.evidence
                        .is_some_and(|it| it.quotes_inside.is_none() && !it.seen()),
                ),
            scored: counts.scored + 1,
        })
    }

    /// Each kind that occurs, with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        let kinds = [
            (
                self.truncated,
                "had a reply cut at the token limit; raise --max-tokens, or the harness's own maxTokens",
            ),
            (
                self.media_warnings,
                "have warnings about their media; read them in items.jsonl, and mend the files or leave them out with --ids",
            ),
            (
                if self.quoted > 0 { self.uncounted } else { 0 },
                "were answered by a release that counted only frames as evidence; compare frame_visibility, or run again into a new folder",
            ),
        ];
        let occurring = kinds.into_iter().filter(|(count, _)| *count > 0);
        occurring
            .map(|(count, text)| format!("{count} of {} items {text}", self.scored))
            .collect()
    }
}
