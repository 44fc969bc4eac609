//! Finding and outlining objects, behind the disk cache.

mod nms;
mod tiling;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::nms::nms;
use self::tiling::{is_cut, tiles, tiles_for};
use super::context::Context;
use super::prompted::{Prompted, PromptedModel};
use crate::arch::grounding::{Detections, DetectorFamily, Phrase, ScoreFilter, SegmenterFamily};
use crate::cache::CacheKind;
use crate::registry;
use crate::types::{
    Digest, Error, GroundOptions, Image, Mapping, Mask, Object, Objects, PixelBox, Result, Role,
    SegmentPrompt, Tiles,
};

/// The most objects that one query gives.
const MAX_OBJECTS: usize = 1000;
const MAX_QUERIES: usize = 128;
const MAX_QUERY_BYTES: usize = 1000;

/// Boxes this alike would get the same mask, so only one of them is worth outlining.
const SAME_BOX: f32 = 0.7;

/// The answer to one query, as the cache holds it.
#[derive(Default, Serialize, Deserialize)]
struct Answer {
    objects: Vec<Object>,
    presence: Option<f32>,
    tiles: u32,
    truncated: bool,
}

impl Answer {
    fn keep_best(&mut self, overlap: f32) {
        self.objects = nms(std::mem::take(&mut self.objects), overlap);
        self.truncated |= self.objects.len() > MAX_OBJECTS;
        self.objects.truncate(MAX_OBJECTS);
    }

    fn about(self, image: &Image, cached: bool) -> Objects {
        Objects {
            image: image.clone(),
            objects: self.objects,
            presence: self.presence,
            tiles: self.tiles,
            truncated: self.truncated,
            cached,
        }
    }
}

/// The models and settings of one search.
struct Grounder<'a> {
    context: &'a Context,
    detector: Arc<PromptedModel<dyn DetectorFamily>>,
    /// Present if boxes are to be outlined.
    segmenter: Option<Segmenter>,
    options: &'a GroundOptions,
}

struct Segmenter(Arc<PromptedModel<dyn SegmenterFamily>>);

impl Segmenter {
    fn open(context: &Context) -> Result<Self> {
        Prompted::open(context, Role::Segmenter, registry::open_segmenter).map(Self)
    }

    /// For each cue, a mask of the image's size and its predicted IoU.
    fn masks(
        &self,
        context: &Context,
        image: &Image,
        cues: &[SegmentPrompt],
    ) -> Result<Vec<(Mask, f32)>> {
        let size = image.size();
        let prompts = Vec::from_iter(cues.iter().map(|cue| (cue.clone(), size)));
        self.0
            .ask(context, image, &prompts, |family, (logits, score)| {
                (family.postprocess(&logits, size), score)
            })
    }
}

pub fn ground(
    context: &Context,
    image: &Image,
    queries: &[String],
    options: &GroundOptions,
) -> Result<Vec<Objects>> {
    options.check()?;
    let queries = checked(queries)?;
    let (grounder, disk) = (Grounder::open(context, options)?, &context.disk);
    let cache_get =
        |query: &String| disk.cache_get(CacheKind::Perception, grounder.key(image, query));
    let known: Vec<Option<Answer>> = queries.iter().map(cache_get).collect();
    let missing = queries
        .iter()
        .zip(&known)
        .filter(|(_, known)| known.is_none());
    let missing = Vec::from_iter(missing.map(|(query, _)| query.clone()));
    let fresh = grounder.answer(image, &missing)?;
    for (query, answer) in missing.iter().zip(&fresh) {
        disk.cache_put(CacheKind::Perception, grounder.key(image, query), answer);
    }
    let mut fresh = fresh.into_iter();
    let result = |known: Option<Answer>| {
        let cached = known.is_some();
        Some(known.or_else(|| fresh.next())?.about(image, cached))
    };
    Ok(known.into_iter().filter_map(result).collect())
}

pub fn segment(context: &Context, image: &Image, cues: &[SegmentPrompt]) -> Result<Objects> {
    if !(1..=MAX_OBJECTS).contains(&cues.len()) {
        return Err(Error::Request(format!(
            "there are {} objects to outline; give 1 to {MAX_OBJECTS}",
            cues.len()
        )));
    }
    let cues = cues.iter().map(|cue| cue.inside(image.size()));
    let (cues, segmenter) = (cues.collect::<Result<Vec<_>>>()?, Segmenter::open(context)?);
    let key = segmenter.0.identity.and(image.digest().0);
    let key = key.and(json!(["segment", cues]).to_string());
    if let Some(known) = context.disk.cache_get::<Answer>(CacheKind::Perception, key) {
        return Ok(known.about(image, true));
    }
    let masks = segmenter.masks(context, image, &cues)?.into_iter();
    let objects = masks.map(|(mask, score)| Object {
        bounds: mask.bounds().unwrap_or([0.0; 4].into()),
        score,
        mask: Some(mask),
    });
    let answer = Answer {
        objects: objects.collect(),
        tiles: 1,
        ..Answer::default()
    };
    context.disk.cache_put(CacheKind::Perception, key, &answer);
    Ok(answer.about(image, false))
}

fn checked(queries: &[String]) -> Result<Vec<String>> {
    let queries = Vec::from_iter(queries.iter().map(|query| query.trim().to_owned()));
    let problem = if !(1..=MAX_QUERIES).contains(&queries.len()) {
        format!(
            "there are {} queries; give 1 to {MAX_QUERIES}",
            queries.len()
        )
    } else if queries.iter().any(String::is_empty) {
        "a query is empty; name what to find, such as \"bottle\"".into()
    } else if queries.iter().any(|query| query.len() > MAX_QUERY_BYTES) {
        format!("a query is longer than {MAX_QUERY_BYTES} bytes; give a short noun phrase")
    } else {
        return Ok(queries);
    };
    Err(Error::Request(problem))
}

impl<'a> Grounder<'a> {
    fn open(context: &'a Context, options: &'a GroundOptions) -> Result<Self> {
        let detector = Prompted::open(context, Role::Grounder, registry::open_detector)?;
        let outlines = options.masks && !detector.model.family.gives_masks();
        let segmenter = (outlines && context.why_unavailable(Role::Segmenter).is_none())
            .then(|| Segmenter::open(context))
            .transpose()?;
        Ok(Self {
            context,
            detector,
            segmenter,
            options,
        })
    }

    fn key(&self, image: &Image, query: &str) -> Digest {
        let segmenter = self
            .segmenter
            .as_ref()
            .map(|model| model.0.identity.to_string());
        let settings = json!(["ground", query, self.options, segmenter]);
        let key = self.detector.identity.and(image.digest().0);
        key.and(settings.to_string())
    }

    /// Looks at the whole picture, and then at tiles for the queries that call for them.
    fn answer(&self, image: &Image, queries: &[String]) -> Result<Vec<Answer>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let mut answers = self.look(image, queries, |_| true)?;
        for answer in &mut answers {
            answer.tiles = match self.options.tiles {
                Tiles::Auto => tiles_for(&answer.objects, image.size()),
                Tiles::Grid(side) => side,
            };
        }
        for side in 2..=answers.iter().map(|answer| answer.tiles).max().unwrap_or(1) {
            let alike = queries.iter().cloned().zip(&mut answers);
            let (queries, mut answers): (Vec<_>, Vec<_>) =
                alike.filter(|(_, answer)| answer.tiles == side).unzip();
            if !queries.is_empty() {
                self.add_tiles(image, side, &queries, &mut answers)?;
            }
        }
        for Answer { objects, .. } in &mut answers {
            objects.sort_by(|a, b| a.bounds.x1.total_cmp(&b.bounds.x1));
        }
        Ok(answers)
    }

    fn add_tiles(
        &self,
        image: &Image,
        side: u32,
        queries: &[String],
        answers: &mut [&mut Answer],
    ) -> Result<()> {
        let (size, tiles) = (image.size(), tiles(side, image.size()));
        let mut advance = self.context.progress("Looking at tiles", tiles.len());
        for tile in tiles {
            let placed = Mapping {
                offset: [tile.x1, tile.y1].map(f64::from),
                ..Mapping::SAME
            };
            let is_whole = |bounds| !is_cut(placed.bounds(bounds), tile, size);
            let closer = self.look(&image.crop(tile)?, queries, is_whole)?;
            for (answer, closer) in answers.iter_mut().zip(closer) {
                answer.truncated |= closer.truncated;
                answer
                    .objects
                    .extend(closer.objects.into_iter().map(|object| Object {
                        bounds: placed.bounds(object.bounds),
                        mask: object.mask.map(|mask| mask.mapped(placed, size)),
                        ..object
                    }));
            }
            advance(1);
        }
        for answer in answers {
            answer.keep_best(self.options.overlap);
        }
        Ok(())
    }

    /// One pass of the detector over `image`, and of the segmenter over the boxes that are `wanted`.
    fn look(
        &self,
        image: &Image,
        queries: &[String],
        wanted: impl Fn(PixelBox) -> bool,
    ) -> Result<Vec<Answer>> {
        let (detector, options) = (&self.detector, self.options);
        let filter = ScoreFilter {
            threshold: options
                .threshold
                .unwrap_or(detector.model.family.threshold()),
            presence: options.presence,
        };
        let answer = |found: Detections| {
            let objects = found.candidates.into_iter().map(|object| Object {
                bounds: object.bounds.clipped_to(PixelBox::whole(image.size())),
                score: filter.score(object.score, found.presence),
                ..object
            });
            let usable = |object: &Object| object.bounds.area() > 0.0 && wanted(object.bounds);
            let mut answer = Answer {
                objects: objects.filter(usable).collect(),
                presence: found.presence,
                ..Answer::default()
            };
            if let Some(segmenter) = self
                .segmenter
                .as_ref()
                .filter(|_| !answer.objects.is_empty())
            {
                answer.keep_best(options.overlap.max(SAME_BOX));
                let cues = Vec::from_iter(answer.objects.iter().map(|object| object.bounds.into()));
                let masks = segmenter.masks(self.context, image, &cues)?;
                for (object, (mask, _)) in answer.objects.iter_mut().zip(masks) {
                    object.mask = Some(mask);
                }
            }
            answer.keep_best(options.overlap);
            Ok(answer)
        };
        let phrase = |query: &String| {
            Ok(Phrase {
                token_ids: detector.model.family.token_ids(query)?,
                filter,
            })
        };
        let phrases = queries.iter().map(phrase).collect::<Result<Vec<_>>>()?;
        let found = detector.ask(self.context, image, &phrases, |family, raw| {
            family.postprocess(raw, image.size(), filter)
        })?;
        found.into_iter().map(answer).collect()
    }
}
