//! `embed`, `embedSentences`, `similarities` and `nearest`. The vectors stay in the engine.

use serde::{Deserialize, Serialize};
use vlrig_models::Embeddings;

use super::Host;
use super::api::{Api, Pending};
use super::error::HostError;
use super::handles::{Handle, HandleId, Handles, Resource, Space};
use crate::trace::{EmbedCount, Event};

/// Bounds the memory that one comparison of embeddings takes in the host.
const MAX_SCORES: usize = 1 << 20;

pub fn register(api: &mut Api) {
    api.awaited("embed_images", embed_images);
    api.awaited("embed_texts", embed_texts);
    api.awaited("embed_sentences", embed_sentences);
    api.awaited("similarities", similarities);
    api.awaited("nearest", nearest);
    #[cfg(test)]
    api.types.add::<Neighbour>();
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "embeddings")]
struct EmbeddingsInfo {
    length: usize,
}

fn embed_images(
    host: &mut Host,
    images: Vec<HandleId>,
) -> Result<Pending<Handle<EmbeddingsInfo>>, HostError> {
    let images = host.handles.images(&images)?;
    Ok(Pending::blocking(
        move |engine| engine.embed_images(&images),
        |host, embeddings, _| {
            host.recorder.push(Event::Embed(EmbedCount {
                images_computed: embeddings.computed(),
                images_cached: embeddings.len() - embeddings.computed(),
            }));
            Ok(add_embeddings(
                &mut host.handles,
                embeddings,
                Space::Embedder,
            )?)
        },
    ))
}

#[derive(Deserialize)]
struct TextArgs {
    texts: Vec<String>,
    /// Whether only the start of a long text is read, as in the published protocols.
    truncate: bool,
}

fn embed_texts(_: &mut Host, args: TextArgs) -> Result<Pending<Handle<EmbeddingsInfo>>, HostError> {
    Ok(Pending::blocking(
        move |engine| match args.truncate {
            true => engine.embed_texts(&args.texts),
            false => engine.embed_excerpts(&args.texts),
        },
        |host, embeddings, _| {
            Ok(add_embeddings(
                &mut host.handles,
                embeddings,
                Space::Embedder,
            )?)
        },
    ))
}

fn embed_sentences(
    _: &mut Host,
    texts: Vec<String>,
) -> Result<Pending<Option<Handle<EmbeddingsInfo>>>, HostError> {
    Ok(Pending::blocking(
        move |engine| engine.embed_sentences(&texts),
        |host, embeddings, _| {
            let add = |it| add_embeddings(&mut host.handles, it, Space::Sentences);
            Ok(embeddings.map(add).transpose()?)
        },
    ))
}

fn add_embeddings(
    handles: &mut Handles,
    embeddings: Embeddings,
    space: Space,
) -> Result<Handle<EmbeddingsInfo>, String> {
    let length = embeddings.len();
    handles.add(
        Resource::Embeddings(embeddings, space),
        EmbeddingsInfo { length },
    )
}

#[derive(Deserialize)]
struct Comparison {
    queries: HandleId,
    keys: HandleId,
}

impl Comparison {
    fn resolve(self, handles: &Handles) -> Result<(&Embeddings, &Embeddings), String> {
        let (queries, space) = handles.embeddings(self.queries)?;
        let (keys, keys_space) = handles.embeddings(self.keys)?;
        if space != keys_space {
            return Err(
                "the vectors of embed and of embedSentences come from different models, \
                        and cannot be compared; make the queries and the keys with the same one"
                    .into(),
            );
        }
        if queries.len().saturating_mul(keys.len()) > MAX_SCORES {
            return Err(format!(
                "comparing {} queries with {} keys exceeds the limit of {MAX_SCORES} scores in \
                 one call; use fewer queries at a time",
                queries.len(),
                keys.len()
            ));
        }
        Ok((queries, keys))
    }
}

fn similarities(host: &mut Host, args: Comparison) -> Result<Pending<Vec<Vec<f32>>>, HostError> {
    let (queries, keys) = args.resolve(&host.handles)?;
    Ok(Pending::ready(host.engine.similarities(queries, keys)?))
}

#[derive(Deserialize)]
struct NearestArgs {
    #[serde(flatten)]
    comparison: Comparison,
    k: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct Neighbour {
    /// The position among the keys.
    index: usize,
    score: f32,
}

fn nearest(host: &mut Host, args: NearestArgs) -> Result<Pending<Vec<Vec<Neighbour>>>, HostError> {
    let (queries, keys) = args.comparison.resolve(&host.handles)?;
    let rows = host.engine.nearest(queries, keys, args.k.min(keys.len()))?;
    let neighbour = |(index, score)| Neighbour { index, score };
    let neighbours = |row: Vec<_>| row.into_iter().map(neighbour).collect();
    Ok(Pending::ready(rows.into_iter().map(neighbours).collect()))
}
