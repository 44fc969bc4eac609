//! Scores every entry of some indexes for a query: frames by their embeddings, and passages by
//! their meaning and their words together.

use rayon::prelude::*;

use super::Index;
use super::terms::terms;
use crate::pipelines::context::Context;
use crate::pipelines::embed::Embedder;
use crate::pipelines::sentences::{SentenceEmbedder, TextKind};
use crate::types::{Channel, Entry, Match, Result};

/// What a passage gains for having all the words of a query, which is enough to be a match alone.
const ALL_WORDS: f32 = 4.0;
/// Unrelated passages reach higher scores than unrelated frames do, by about the inverse of this.
const MEANING: f32 = 0.75;
/// The bits of a passage's hits.
const MAX_TERMS: usize = 64;

/// The scores of one channel of one index.
pub struct Scored {
    pub index: usize,
    pub channel: Channel,
    pub scores: Vec<f32>,
}

impl Scored {
    pub fn entries(&self, indexes: &[Index]) -> Result<Vec<Entry>> {
        let table = indexes[self.index].table(self.channel);
        table.map_or(Ok(Vec::new()), |table| table.read()?.entries())
    }
}

/// An entry, by its table's position and its own.
#[derive(Clone, Copy)]
pub struct Hit {
    pub table: usize,
    pub entry: usize,
    pub score: f32,
}

pub fn find(context: &Context, indexes: &[Index], query: &str, top: usize) -> Result<Vec<Match>> {
    let tables = score(context, indexes, query)?;
    let best_of = |channel| {
        let hits = hits(&tables).filter(|hit| tables[hit.table].channel == channel);
        best(hits.collect(), top)
    };
    let mut hits = Channel::ALL.map(best_of).concat();
    hits.sort_by_key(|hit| hit.table);
    let mut matches = Vec::new();
    for hits in hits.chunk_by(|a, b| a.table == b.table) {
        let table = &tables[hits[0].table];
        let entries = table.entries(indexes)?;
        matches.extend(hits.iter().map(|hit| Match {
            index: table.index,
            entry: entries[hit.entry].clone(),
            score: hit.score,
        }));
    }
    matches.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(matches)
}

pub fn hits(tables: &[Scored]) -> impl Iterator<Item = Hit> {
    tables.iter().enumerate().flat_map(|(table, scored)| {
        let scores = scored.scores.iter().enumerate();
        scores.map(move |(entry, &score)| Hit {
            table,
            entry,
            score,
        })
    })
}

/// The best `count`, best first, and the earlier of equals first.
pub fn best(mut hits: Vec<Hit>, count: usize) -> Vec<Hit> {
    let order = |a: &Hit, b: &Hit| {
        (b.score.total_cmp(&a.score)).then((a.table, a.entry).cmp(&(b.table, b.entry)))
    };
    if count < hits.len() {
        hits.select_nth_unstable_by(count, order);
        hits.truncate(count);
    }
    hits.sort_unstable_by(order);
    hits
}

pub fn score(context: &Context, indexes: &[Index], query: &str) -> Result<Vec<Scored>> {
    let tables = indexes.iter().enumerate().flat_map(|(index, it)| {
        let filled = it.tables.iter().filter(|(_, table)| table.len() > 0);
        filled.map(move |(channel, table)| (index, *channel, table))
    });
    let tables = Vec::from_iter(tables);
    let is_picture = |it: &(_, Channel, _)| it.1 == Channel::Picture;
    let (texts, mut look, mut meaning) = ([query.to_owned()], Vec::new(), Vec::new());
    if tables.iter().any(is_picture) {
        look = appearance(context, query)?;
    }
    if !tables.iter().all(is_picture)
        && let Some(embedder) = SentenceEmbedder::open(context)?
    {
        meaning = embedder.embed_cached(&texts, TextKind::Query)?.concat();
    }
    let mut words = Vec::new();
    for term in terms(query) {
        if words.len() < MAX_TERMS && !words.contains(&term) {
            words.push(term);
        }
    }

    let scan = |&(index, channel, table): &(usize, Channel, &super::Stored)| {
        let table = table.read()?;
        let (scores, hits) = match channel {
            Channel::Picture => (table.scores(&look), Vec::new()),
            _ => (table.scores(&meaning), table.term_hits(&words)),
        };
        Ok((
            Scored {
                index,
                channel,
                scores,
            },
            hits,
        ))
    };
    let scanned: Result<Vec<_>> = context.time(
        |stage| &mut stage.search,
        || tables.par_iter().map(scan).collect(),
    );
    let (mut scored, hits): (Vec<_>, Vec<_>) = scanned?.into_iter().unzip();
    let weights = term_weights(&hits, words.len());
    for (table, hits) in scored.iter_mut().zip(hits) {
        for (score, hits) in table.scores.iter_mut().zip(hits) {
            *score = MEANING * *score + bits(hits).map(|term| weights[term]).sum::<f32>();
        }
    }
    Ok(scored)
}

/// The embedder learnt from captions, so a bare name is also tried as one, and the two are averaged.
fn appearance(context: &Context, query: &str) -> Result<Vec<f32>> {
    let mut texts = vec![query.to_owned()];
    if !query.contains('?') {
        texts.push(format!("a photo of {query}."));
    }
    let vectors = Embedder::open(context)?.embed_excerpts(&texts)?.vectors()?;
    let mean = |at| vectors.iter().map(|it| it[at]).sum::<f32>() / vectors.len() as f32;
    Ok((0..vectors[0].len()).map(mean).collect())
}

/// Shares [`ALL_WORDS`] among a query's terms by their inverse document frequency.
fn term_weights(hits: &[Vec<u64>], terms: usize) -> Vec<f32> {
    let (mut holders, mut passages) = (vec![0_usize; terms], 0_usize);
    for &hits in hits.iter().flatten() {
        passages += 1;
        bits(hits).for_each(|term| holders[term] += 1);
    }
    // A word that is never said counts as one that is said once.
    let rarity = |holders: &usize| (1.0 + passages as f32 / *holders.max(&1) as f32).ln();
    // A query of common words alone does not earn it all.
    let total = holders.iter().map(rarity).sum::<f32>().max(rarity(&1));
    Vec::from_iter(holders.iter().map(|it| ALL_WORDS * rarity(it) / total))
}

/// The places of the bits that are set.
fn bits(mask: u64) -> impl Iterator<Item = usize> {
    let rest = std::iter::successors(Some(mask), |mask| Some(mask & mask.wrapping_sub(1)));
    rest.take_while(|mask| *mask != 0)
        .map(|mask| mask.trailing_zeros() as usize)
}
