//! Search by picture: the embedder's vector for each picture of a corpus.
//!
//! The vectors are kept together, since finding each in the engine's own cache would mean decoding
//! every picture in every process.

use vlrig_models::{Embeddings, Engine, Image, Result, Role};

use super::cache::IndexCache;
use super::catalogue::Catalogue;
use super::files::Files;
use super::warn;
use crate::results::MAX_HITS;

/// Each holds its pixels until it is embedded.
const MAX_BATCH_PICTURES: usize = 64;
const MAX_BATCH_PIXELS: u64 = 100_000_000;
/// A saved page's parts with a side this short are icons, rules and trackers.
const MAX_ICON_SIDE: u32 = 48;

/// The numbers of the pictures that can be found, each with its unit vector.
pub struct ImageIndex(Vec<(usize, Vec<f32>)>);

impl ImageIndex {
    pub fn open(
        files: &Files,
        catalogue: &Catalogue,
        cache: &IndexCache,
        engine: &Engine,
    ) -> Result<Self> {
        let key = match cache.is_on() {
            true => format!(
                "vectors {} {} {} {}",
                files.digest,
                engine.revision(Role::Embedder)?,
                engine.precision(),
                vlrig_media::DECODER_VERSION
            ),
            false => String::new(),
        };
        let build = || Self::embed(files, catalogue, engine).map(|index| index.to_bytes());
        Ok(Self::from_bytes(&cache.value(&key, build)?))
    }

    fn embed(files: &Files, catalogue: &Catalogue, engine: &Engine) -> Result<Self> {
        let (mut rows, mut waiting, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut pixels = 0;
        for (number, picture) in catalogue.pictures.iter().enumerate() {
            match open(files, &picture.name, engine) {
                Ok(image) => {
                    let (width, height) = image.size();
                    if !picture.is_part || width.min(height) > MAX_ICON_SIDE {
                        pixels += u64::from(width) * u64::from(height);
                        waiting.push((number, image));
                    }
                }
                // Browsers save placeholders, and formats that only they read, under such names.
                Err(_) if picture.is_part => {}
                Err(problem) => warnings.push(format!("a picture is left out: {problem}")),
            }
            let is_last = number + 1 == catalogue.pictures.len();
            if is_last || waiting.len() == MAX_BATCH_PICTURES || pixels > MAX_BATCH_PIXELS {
                let (numbers, images): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let vectors = engine.vectors(&engine.embed_images(&images)?)?;
                rows.extend(numbers.into_iter().zip(vectors));
                pixels = 0;
            }
        }
        warn(engine, &warnings);
        Ok(Self(rows))
    }

    /// The nearest pictures' numbers and cosines: best first, and the earlier of equals first.
    pub fn nearest(&self, query: &Embeddings, engine: &Engine) -> Result<Vec<(usize, f32)>> {
        let query = engine.vectors(query)?.concat();
        let cosine = |vector: &[f32]| vector.iter().zip(&query).map(|(a, b)| a * b).sum();
        let mut scores: Vec<(usize, f32)> = (self.0.iter())
            .map(|(number, vector)| (*number, cosine(vector)))
            .collect();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        scores.truncate(MAX_HITS);
        Ok(scores)
    }

    /// Little-endian words: for each picture its number, its vector's length and the vector.
    fn to_bytes(&self) -> Vec<u8> {
        let words = self.0.iter().flat_map(|(number, vector)| {
            let values = vector.iter().map(|value| value.to_bits());
            [*number as u32, vector.len() as u32]
                .into_iter()
                .chain(values)
        });
        words.flat_map(u32::to_le_bytes).collect()
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let mut words = (bytes.as_chunks().0.iter()).map(|word| u32::from_le_bytes(*word));
        let mut rows = Vec::new();
        while let (Some(number), Some(length)) = (words.next(), words.next()) {
            let vector = words.by_ref().take(length as usize).map(f32::from_bits);
            rows.push((number as usize, vector.collect()));
        }
        Self(rows)
    }
}

/// A picture, or the first frame of an animated one.
pub fn open(files: &Files, name: &str, engine: &Engine) -> Result<Image, String> {
    let position = files.position(name).ok_or("the index is of other files")?;
    let source = engine.open(&files.entries[position].path);
    let image = source.map_err(|error| error.to_string())?.image(0);
    image.ok_or_else(|| format!("{name} holds no picture"))
}
