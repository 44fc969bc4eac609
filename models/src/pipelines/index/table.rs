//! One channel of an index, as the bytes that are stored.
//!
//! A search reads a thousand hours in under a second, so what it scans comes first, in binary, and
//! the entries are parsed only where there is a match. All numbers are little-endian.
//!
//! | Section | Bytes |
//! |---|---|
//! | Header | The counts of entries, rows, dimensions and terms as u32, and the deviation as f32 |
//! | Rows | For each vector, its entry as u32, its step and its mean cosine as f32, and an i8 a dimension |
//! | Terms | For each entry, how many terms it has and then their hashes, as u32 |
//! | Entries | JSON |

use serde::{Deserialize, Serialize};

use super::background::Background;
use super::terms::terms;
use crate::types::{Entry, Error, Result};

const HEADER_BYTES: usize = 20;
const ROW_HEAD_BYTES: usize = 12;
/// A query's largest component. Its product with an entry's cannot overflow an i32 in fewer than
/// 4,000 dimensions.
const QUERY_RANGE: f32 = 4096.0;

#[derive(Default, Serialize, Deserialize)]
pub struct TableBuilder {
    pub entries: Vec<Entry>,
    dimensions: usize,
    rows: Vec<u8>,
    /// The sum over the rows.
    variance: f32,
}

impl TableBuilder {
    /// An entry that has several vectors scores as the best of them.
    pub fn push_vector(&mut self, entry: usize, vector: &[f32], background: &Background) {
        let (mean, variance) = background.chance(vector);
        let step = largest(vector) / f32::from(i8::MAX);
        self.dimensions = vector.len();
        self.variance += variance;
        self.rows.extend(
            [entry as u32, step.to_bits(), mean.to_bits()]
                .map(u32::to_le_bytes)
                .concat(),
        );
        (self.rows).extend(
            vector
                .iter()
                .map(|value| (value / step).round() as i8 as u8),
        );
    }

    pub fn finish(self) -> Table {
        let mut hashes = Vec::new();
        for entry in &self.entries {
            let own = terms(&entry.text);
            hashes.push(own.len() as u32);
            hashes.extend(own);
        }
        let rows = self.rows.len() / (ROW_HEAD_BYTES + self.dimensions);
        let deviation = (self.variance / rows as f32).sqrt().max(f32::EPSILON);
        let counts = [self.entries.len(), rows, self.dimensions, hashes.len()];
        let mut bytes = counts.map(|count| (count as u32).to_le_bytes()).concat();
        bytes.extend(deviation.to_le_bytes());
        bytes.extend(self.rows);
        bytes.extend(hashes.into_iter().flat_map(u32::to_le_bytes));
        serde_json::to_writer(&mut bytes, &self.entries).expect("entries are plain data");
        Table(bytes)
    }
}

/// Its bytes come from [`TableBuilder::finish`], or from the cache, which has checked them.
pub struct Table(pub Vec<u8>);

impl Table {
    /// The length of the table that starts with these bytes.
    pub fn len_in(start: [u8; 4]) -> usize {
        u32::from_le_bytes(start) as usize
    }

    /// Entries, rows, dimensions and terms.
    fn counts(&self) -> [usize; 4] {
        fields(&self.0).map(|count| count as usize)
    }

    pub fn len(&self) -> usize {
        self.counts()[0]
    }

    pub fn words(&self) -> usize {
        self.counts()[3] - self.len()
    }

    /// The rows, the terms and the entries.
    fn sections(&self) -> [&[u8]; 3] {
        let [_, rows, dimensions, terms] = self.counts();
        let (rows, rest) = self.0[HEADER_BYTES..].split_at(rows * (ROW_HEAD_BYTES + dimensions));
        let (terms, entries) = rest.split_at(4 * terms);
        [rows, terms, entries]
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        serde_json::from_slice(self.sections()[2])
            .map_err(|error| Error::File(format!("an index cannot be read: {error}")))
    }

    /// For each entry, how many standard deviations its cosine with `query` lies above chance.
    /// Without vectors, all are 0.
    pub fn scores(&self, query: &[f32]) -> Vec<f32> {
        let [len, rows, dimensions, _, deviation] = fields(&self.0);
        if rows == 0 || query.len() != dimensions as usize {
            return vec![0.0; len as usize];
        }
        let query_step = largest(query) / QUERY_RANGE;
        let query = Vec::from_iter(
            query
                .iter()
                .map(|value| (value / query_step).round() as i16),
        );
        let mut scores = vec![f32::MIN; len as usize];
        for row in self.sections()[0].chunks_exact(ROW_HEAD_BYTES + query.len()) {
            let [entry, step, mean] = fields(row);
            let products = row[ROW_HEAD_BYTES..].iter().zip(&query);
            let dot: i32 = products
                .map(|(&a, &b)| i32::from(a as i8) * i32::from(b))
                .sum();
            let cosine = dot as f32 * query_step * f32::from_bits(step);
            let score = (cosine - f32::from_bits(mean)) / f32::from_bits(deviation);
            scores[entry as usize] = scores[entry as usize].max(score);
        }
        scores
    }

    /// For each entry, a bit for each of the first 64 of `wanted` that it has.
    pub fn term_hits(&self, wanted: &[u32]) -> Vec<u64> {
        // Most terms are not wanted, and this tells so without a search.
        let sieve = wanted
            .iter()
            .fold(0, |sieve: u128, term| sieve | 1 << (term % 128));
        let bit = |term: u32| {
            let place = (sieve >> (term % 128) & 1 == 1)
                .then(|| wanted.iter().take(64).position(|it| *it == term));
            place.flatten().map_or(0, |place| 1 << place)
        };
        let mut words = self.sections()[1]
            .as_chunks()
            .0
            .iter()
            .map(|it| u32::from_le_bytes(*it));
        let mut hits = Vec::with_capacity(self.len());
        while let Some(count) = words.next() {
            hits.push(
                words
                    .by_ref()
                    .take(count as usize)
                    .fold(0, |all, term| all | bit(term)),
            );
        }
        hits
    }
}

fn largest(vector: &[f32]) -> f32 {
    vector
        .iter()
        .fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()))
}

fn fields<const N: usize>(bytes: &[u8]) -> [u32; N] {
    std::array::from_fn(|nth| u32::from_le_bytes(bytes.as_chunks().0[nth]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Channel;

    #[test]
    fn a_table_scores_as_its_unrounded_vectors_would_and_keeps_its_entries() {
        let vector = |seed: usize| {
            let values = (1..=768).map(|at| ((seed * at * at) as f32).sin());
            let length = values.clone().map(|it| it * it).sum::<f32>().sqrt();
            Vec::from_iter(values.map(|it| it / length))
        };
        let background = Background((10..74).map(vector).collect());
        let entry = |text: &str| Entry {
            source: Channel::Speech,
            track: 0,
            start: 0.1,
            end: 0.7,
            time: 0.4,
            cut: false,
            text: text.into(),
        };
        let entries = vec![entry("the budget"), entry(""), entry("Late, the budgets")];
        let mut table = TableBuilder {
            entries: entries.clone(),
            ..TableBuilder::default()
        };
        for (entry, seed) in [(0, 1), (1, 2), (1, 3), (2, 4)] {
            table.push_vector(entry, &vector(seed), &background);
        }
        let table = table.finish();
        assert_eq!((table.entries().unwrap(), table.words()), (entries, 5));
        assert_eq!(table.term_hits(&terms("late budget")), [0b10, 0, 0b11]);

        let chance = [1, 2, 3, 4].map(|seed| background.chance(&vector(seed)));
        let deviation = (chance.iter().map(|it| it.1).sum::<f32>() / 4.0).sqrt();
        for (entry, seed) in [(0, 1), (1, 2), (1, 3), (2, 4)] {
            let exact = (1.0 - chance[seed - 1].0) / deviation;
            assert!((table.scores(&vector(seed))[entry] - exact).abs() < 0.05);
        }
    }
}
