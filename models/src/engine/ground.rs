//! Finding and outlining objects, behind the disk cache.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Engine, Opened};
use crate::arch::grounding::{Cut, Detector, Found, Segmenter};
use crate::cache::Kind;
use crate::engine::selection::{MOST_OBJECTS, is_cut, suppress, tiles, tiles_for};
use crate::registry;
use crate::types::{
    Cue, Digest, Error, GroundOptions, Image, Mapping, Object, Objects, PixelBox, Result, Role,
    Tiles,
};

const MOST_QUERIES: usize = 128;
const LONGEST_QUERY: usize = 1000;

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
        self.objects = suppress(std::mem::take(&mut self.objects), overlap);
        self.truncated |= self.objects.len() > MOST_OBJECTS;
        self.objects.truncate(MOST_OBJECTS);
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

/// The models and settings of one call to [`Engine::ground`].
struct Search<'a> {
    engine: &'a Engine,
    detector: Arc<Opened<Box<dyn Detector>>>,
    /// Present if boxes are to be outlined.
    segmenter: Option<Arc<Opened<Box<dyn Segmenter>>>>,
    options: &'a GroundOptions,
}

impl Engine {
    /// Every instance of what each query names, such as "bottle" or "red car". The picture is
    /// encoded once, for these queries and for later ones.
    pub fn ground(
        &self,
        image: &Image,
        queries: &[String],
        options: &GroundOptions,
    ) -> Result<Vec<Objects>> {
        options.check()?;
        let queries = checked(queries)?;
        let (slot, open) = (&self.shared.grounder, registry::open_detector);
        let detector =
            (self.shared).network(slot, Role::Grounder, |stage| &mut stage.perceive, open)?;
        let outlines = options.masks && !detector.model.gives_masks();
        let segmenter = (outlines && self.why_unavailable(Role::Segmenter).is_none())
            .then(|| self.segmenter())
            .transpose()?;
        let search = Search {
            engine: self,
            detector,
            segmenter,
            options,
        };

        let recall = |query: &String| {
            self.shared
                .recall(Kind::Perception, search.key(image, query))
        };
        let known: Vec<Option<Answer>> = queries.iter().map(recall).collect();
        let missing = queries
            .iter()
            .zip(&known)
            .filter(|(_, known)| known.is_none());
        let missing = Vec::from_iter(missing.map(|(query, _)| query.clone()));
        let fresh = search.answer(image, &missing)?;
        for (query, answer) in missing.iter().zip(&fresh) {
            self.shared
                .remember(Kind::Perception, search.key(image, query), answer);
        }
        let mut fresh = fresh.into_iter();
        let result = |known: Option<Answer>| {
            let cached = known.is_some();
            Some(known.or_else(|| fresh.next())?.about(image, cached))
        };
        Ok(known.into_iter().filter_map(result).collect())
    }

    /// One object for each cue. Its box is the mask's, and has no area if the mask is empty. The
    /// picture is encoded once, for these cues and for later ones.
    pub fn segment(&self, image: &Image, cues: &[Cue]) -> Result<Objects> {
        if !(1..=MOST_OBJECTS).contains(&cues.len()) {
            return Err(Error::Request(format!(
                "there are {} objects to outline; give 1 to {MOST_OBJECTS}",
                cues.len()
            )));
        }
        let cues = cues.iter().map(|cue| cue.inside(image.size()));
        let (cues, segmenter) = (cues.collect::<Result<Vec<_>>>()?, self.segmenter()?);
        let key = segmenter.identity.and(image.digest().0);
        let key = key.and(json!(["segment", cues]).to_string());
        if let Some(known) = self.shared.recall::<Answer>(Kind::Perception, key) {
            return Ok(known.about(image, true));
        }
        let masks = segmenter.model.segment(image, &cues)?.into_iter();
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
        self.shared.remember(Kind::Perception, key, &answer);
        Ok(answer.about(image, false))
    }

    fn segmenter(&self) -> Result<Arc<Opened<Box<dyn Segmenter>>>> {
        let (slot, open) = (&self.shared.segmenter, registry::open_segmenter);
        (self.shared).network(slot, Role::Segmenter, |stage| &mut stage.perceive, open)
    }
}

fn checked(queries: &[String]) -> Result<Vec<String>> {
    let queries = Vec::from_iter(queries.iter().map(|query| query.trim().to_owned()));
    let problem = if !(1..=MOST_QUERIES).contains(&queries.len()) {
        format!(
            "there are {} queries; give 1 to {MOST_QUERIES}",
            queries.len()
        )
    } else if queries.iter().any(String::is_empty) {
        "a query is empty; name what to find, such as \"bottle\"".into()
    } else if queries.iter().any(|query| query.len() > LONGEST_QUERY) {
        format!("a query is longer than {LONGEST_QUERY} bytes; give a short noun phrase")
    } else {
        return Ok(queries);
    };
    Err(Error::Request(problem))
}

impl Search<'_> {
    fn key(&self, image: &Image, query: &str) -> Digest {
        let segmenter = self
            .segmenter
            .as_ref()
            .map(|model| model.identity.to_string());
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
        let mut advance = self.engine.shared.progress("Looking at tiles", tiles.len());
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
        let cut = Cut {
            threshold: options.threshold.unwrap_or(detector.model.threshold()),
            presence: options.presence,
        };
        let answer = |found: Found| {
            let objects = found.candidates.into_iter().map(|object| Object {
                bounds: object.bounds.clipped_to(PixelBox::whole(image.size())),
                score: cut.score(object.score, found.presence),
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
                let masks = segmenter.model.segment(image, &cues)?;
                for (object, (mask, _)) in answer.objects.iter_mut().zip(masks) {
                    object.mask = Some(mask);
                }
            }
            answer.keep_best(options.overlap);
            Ok(answer)
        };
        let found = detector.model.detect(image, queries, cut)?;
        found.into_iter().map(answer).collect()
    }
}
