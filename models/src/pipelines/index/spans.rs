//! Turns scored entries into stretches that a person would play.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;

use super::Index;
use super::search::{best, hits, score};
use crate::pipelines::context::Context;
use crate::types::{Channel, Entry, Match, Result};

/// The least score that is a match, in a short clip.
const MIN_SCORE: f32 = 2.0;
/// An unrelated query's best score among n entries is about this times the square root of 2 ln n.
const CHANCE: f32 = 0.7;
/// A neighbour joins a match if it has this share of its score.
const JOINING_SHARE: f32 = 0.75;
/// Passages that are further apart are separate mentions.
const MAX_GAP: f64 = 3.0;
/// Bounds a result's text, and its clip.
const MAX_SECONDS: f64 = 120.0;

pub fn find_spans(
    context: &Context,
    indexes: &[Index],
    query: &str,
    top: usize,
) -> Result<Vec<Match>> {
    let tables = score(context, indexes, query)?;
    let entries: usize = tables.iter().map(|table| table.scores.len()).sum();
    let chance = (CHANCE * (2.0 * (entries as f32).ln()).sqrt()).max(MIN_SCORE);
    let matching = hits(&tables).filter(|hit| hit.score >= chance);
    let (mut spans, mut parsed) = (Vec::<Match>::new(), HashMap::new());
    for hit in best(matching.collect(), usize::MAX) {
        if spans.len() == top {
            break;
        }
        let table = &tables[hit.table];
        let entries = match parsed.entry(hit.table) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(slot) => slot.insert(table.entries(indexes)?),
        };
        // What is said is often in the subtitles too, perhaps in several languages.
        let taken = spans.iter().filter(|span| {
            span.index == table.index
                && (span.entry.source == Channel::Picture) == (table.channel == Channel::Picture)
        });
        let is_taken = |entry: &Entry| {
            (taken.clone()).any(|it| it.entry.start <= entry.time && entry.time < it.entry.end)
        };
        if !is_taken(&entries[hit.entry]) {
            let floor = (JOINING_SHARE * hit.score).max(chance);
            let joins = |at: usize| table.scores[at] >= floor && !is_taken(&entries[at]);
            let entry = joined(entries, hit.entry, joins);
            let mut own = spans.iter_mut().filter(|span| span.index == table.index);
            match own.find(|span| continues(&span.entry, &entry)) {
                Some(Match { entry: better, .. }) => {
                    better.start = better.start.min(entry.start);
                    better.end = better.end.max(entry.end);
                }
                None => spans.push(Match {
                    index: table.index,
                    entry,
                    score: hit.score,
                }),
            }
        }
    }
    Ok(spans)
}

/// Whether two runs of frames are one appearance, of which a part matches less well.
fn continues(a: &Entry, b: &Entry) -> bool {
    (a.source, b.source) == (Channel::Picture, Channel::Picture)
        && a.start.max(b.start) <= a.end.min(b.end)
        && a.end.max(b.end) - a.start.min(b.start) <= MAX_SECONDS
}

/// The entry at `peak`, with the run of its neighbours that `joins` accepts.
fn joined(entries: &[Entry], peak: usize, joins: impl Fn(usize) -> bool) -> Entry {
    let touch = |a: &Entry, b: &Entry| a.track == b.track && b.start - a.end <= MAX_GAP;
    let is_near = |time: f64| (time - entries[peak].time).abs() <= MAX_SECONDS / 2.0;
    let before = (0..peak).rev();
    let before = before.take_while(|&at| {
        joins(at) && touch(&entries[at], &entries[at + 1]) && is_near(entries[at].time)
    });
    let after = peak + 1..entries.len();
    let after = after.take_while(|&at| {
        joins(at) && touch(&entries[at - 1], &entries[at]) && is_near(entries[at].time)
    });
    let run = &entries[before.last().unwrap_or(peak)..=after.last().unwrap_or(peak)];
    let texts = run.iter().map(|it| &*it.text).filter(|it| !it.is_empty());
    Entry {
        start: run[0].start,
        end: run.iter().map(|it| it.end).fold(0.0, f64::max),
        cut: run[0].cut,
        text: Vec::from_iter(texts).join(" "),
        ..entries[peak].clone()
    }
}
