//! One channel of an index, as the bytes that are stored.
//!
//! A search reads a thousand hours in under a second, so what it scans comes first, in binary, and
//! the entries are parsed only where there is a match. All numbers are little-endian.
//!
//! | Section | Bytes |
//! |---|---|
//! | Header | The counts of entries, dimensions and terms, as u32 |
//! | Vectors | For each entry, a gain and an offset as f32, then an i8 for each dimension |
//! | Terms | For each entry, how many terms it has and then their hashes, as u32 |
//! | Entries | JSON |

use serde::{Deserialize, Serialize};

use super::background::Background;
use super::terms::terms;
use crate::types::{Entry, Error, Result};

const HEADER_BYTES: usize = 12;
const SCALING_BYTES: usize = 8;
/// A query's largest component. Its product with an entry's cannot overflow an i32 in fewer than
/// 4,000 dimensions.
const QUERY_RANGE: f32 = 4096.0;

#[derive(Default, Serialize, Deserialize)]
pub struct TableBuilder {
    pub entries: Vec<Entry>,
    dimensions: usize,
    vectors: Vec<u8>,
}

impl TableBuilder {
    /// Adds the vector of the next entry that has none.
    pub fn push_vector(&mut self, vector: &[f32], background: &Background) {
        let (mean, deviation) = background.chance(vector);
        let step = largest(vector) / f32::from(i8::MAX);
        self.dimensions = vector.len();
        self.vectors.extend((step / deviation).to_le_bytes());
        self.vectors.extend((mean / deviation).to_le_bytes());
        (self.vectors).extend(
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
        let counts = [self.entries.len(), self.dimensions, hashes.len()];
        let mut bytes = counts.map(|count| (count as u32).to_le_bytes()).concat();
        bytes.extend(self.vectors);
        bytes.extend(hashes.into_iter().flat_map(u32::to_le_bytes));
        serde_json::to_writer(&mut bytes, &self.entries).expect("entries are plain data");
        Table(bytes)
    }
}

/// Its bytes come from [`TableBuilder::finish`], or from the cache, which has checked them.
pub struct Table(pub Vec<u8>);

impl Table {
    fn count(&self, nth: usize) -> usize {
        u32::from_le_bytes(self.0.as_chunks().0[nth]) as usize
    }

    /// The length of the table that starts with these bytes.
    pub fn len_in(start: [u8; 4]) -> usize {
        u32::from_le_bytes(start) as usize
    }

    pub fn words(&self) -> usize {
        self.count(2) - self.len()
    }

    pub fn len(&self) -> usize {
        self.count(0)
    }

    /// The vectors, the terms and the entries.
    fn sections(&self) -> [&[u8]; 3] {
        let row = match self.count(1) {
            0 => 0,
            dimensions => SCALING_BYTES + dimensions,
        };
        let (vectors, rest) = self.0[HEADER_BYTES..].split_at(self.len() * row);
        let (terms, entries) = rest.split_at(4 * self.count(2));
        [vectors, terms, entries]
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        serde_json::from_slice(self.sections()[2])
            .map_err(|error| Error::File(format!("an index cannot be read: {error}")))
    }

    /// For each entry, how many standard deviations its cosine with `query` lies above chance.
    /// Without vectors or a query, all are 0.
    pub fn scores(&self, query: &[f32]) -> Vec<f32> {
        if query.is_empty() || query.len() != self.count(1) {
            return vec![0.0; self.len()];
        }
        let step = largest(query) / QUERY_RANGE;
        let query = Vec::from_iter(query.iter().map(|value| (value / step).round() as i16));
        let score = |row: &[u8]| {
            let (scaling, vector) = row.split_at(SCALING_BYTES);
            let [gain, offset] = [0, 1].map(|nth| f32::from_le_bytes(scaling.as_chunks().0[nth]));
            let products = vector.iter().zip(&query);
            let dot: i32 = products
                .map(|(&a, &b)| i32::from(a as i8) * i32::from(b))
                .sum();
            dot as f32 * step * gain - offset
        };
        let rows = self.sections()[0].chunks_exact(SCALING_BYTES + query.len());
        rows.map(score).collect()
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
