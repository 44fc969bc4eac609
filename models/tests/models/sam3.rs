//! SAM 3 against transformers, from a picture's file to boxes, scores and masks.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use vlrig_media::RgbImage;
use vlrig_models::{Engine, GroundOptions, Image, Mask, Objects, PixelBox, Role, Settings, Tiles};

use crate::gpu::emulated_engine;
use crate::support::{fixture, image, model, tiny};

const CHECKPOINTS: [&str; 2] = ["sam3", "sam3-published"];

#[derive(Deserialize)]
struct Reference {
    cases: Vec<Case>,
    /// Those of transformers itself.
    #[serde(default)]
    in_bf16: Gaps,
}

#[derive(Deserialize)]
struct Case {
    file: String,
    crop: Option<PixelBox>,
    phrases: Vec<String>,
    found: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    presence: f32,
    objects: Vec<Expected>,
}

#[derive(Deserialize)]
struct Expected {
    score: f32,
    score_alone: f32,
    #[serde(rename = "box")]
    bounds: PixelBox,
    mask: String,
    doubtful_pixels: u64,
}

/// The worst differences from the reference in f32.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
struct Gaps {
    score: f32,
    /// Both as shares of the picture.
    edge: f32,
    pixels: f32,
}

const F32: Gaps = Gaps {
    score: 2e-5,
    edge: 2e-5,
    pixels: 0.0,
};

fn reference(name: &str) -> Reference {
    let text = fs::read(fixture(&format!("references/tiny-{name}.json"))).unwrap();
    serde_json::from_slice(&text).unwrap()
}

fn settings(name: &str) -> Settings {
    let mut settings = tiny();
    settings.set_model(Role::Grounder, model(&format!("tiny/{name}")));
    settings
}

/// With nothing suppressed.
fn above(threshold: f32, presence: bool) -> GroundOptions {
    let mut options = GroundOptions::default();
    (options.threshold, options.presence) = (Some(threshold), presence);
    (options.overlap, options.tiles) = (1.0, Tiles::Grid(1));
    options
}

fn differing(a: &Mask, b: &Mask) -> u64 {
    a.area() + b.area() - 2 * a.shared_area(b)
}

impl Case {
    fn picture(&self, engine: &Engine) -> Image {
        let whole = image(engine, &self.file, 0);
        self.crop
            .map_or(whole.clone(), |to| whole.crop(to).unwrap())
    }
}

impl Expected {
    fn mask(&self, size: (u32, u32)) -> Mask {
        Mask::from_fn(size, |x, y| {
            let bit = (y * size.0 + x) as usize;
            u8::from_str_radix(&self.mask[bit / 4..][..1], 16).unwrap() & (8 >> (bit % 4)) > 0
        })
    }
}

impl Gaps {
    /// Each expected object is paired with the one of ours whose box is nearest.
    fn measure(&mut self, ours: &Objects, theirs: &Found, options: &GroundOptions) {
        let size = ours.image.size();
        let sides = [size.0, size.1].map(|side| side as f32);
        let score = |object: &Expected| match options.presence {
            true => object.score,
            false => object.score_alone,
        };
        let kept = theirs.objects.iter();
        let kept = Vec::from_iter(kept.filter(|object| Some(score(object)) > options.threshold));
        assert_eq!(ours.objects.len(), kept.len());
        self.score = self
            .score
            .max((ours.presence.unwrap() - theirs.presence).abs());
        for expected in kept {
            let edges: [f32; 4] = expected.bounds.clipped_to(PixelBox::whole(size)).into();
            let distance = |bounds: [f32; 4]| {
                let gap = |at: usize| (bounds[at] - edges[at]).abs() / sides[at % 2];
                (0..4).map(gap).fold(0.0, f32::max)
            };
            let distances = ours.objects.iter().map(|o| (distance(o.bounds.into()), o));
            let (edge, object) = distances.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            let mask = object.mask.as_ref().unwrap();
            assert_eq!(mask.size(), size);
            let wrong = differing(mask, &expected.mask(size));
            let wrong = wrong.saturating_sub(expected.doubtful_pixels) as f32;
            self.score = self.score.max((object.score - score(expected)).abs());
            self.edge = self.edge.max(edge);
            self.pixels = self.pixels.max(wrong / (sides[0] * sides[1]));
        }
    }

    fn of_all(engine: &Engine, cases: &[Case]) -> Self {
        let (mut gaps, options) = (Self::default(), above(0.0, true));
        for case in cases {
            let ours = engine.ground(&case.picture(engine), &case.phrases, &options);
            let ours = ours.unwrap();
            for (at, theirs) in case.found.iter().enumerate() {
                gaps.measure(&ours[at], theirs, &options);
            }
        }
        gaps
    }

    fn assert_within(self, times: f32, bound: Self) {
        println!("{self:?} against {bound:?}");
        assert!(self.score <= times * bound.score);
        assert!(self.edge <= times * bound.edge);
        assert!(self.pixels <= times * bound.pixels);
    }
}

#[test]
fn the_references_vary_by_query_and_by_phrase() {
    let logit_range = |scores: Vec<f32>| {
        let logits = scores.iter().map(|score| (score / (1.0 - score)).ln());
        logits.clone().fold(f32::MIN, f32::max) - logits.fold(f32::MAX, f32::min)
    };
    let engine = Engine::new(tiny()).unwrap();
    for name in CHECKPOINTS {
        let case = &reference(name).cases[0];
        let size = case.picture(&engine).size();
        let (tenth, all) = (u64::from(size.0 * size.1) / 10, u64::from(size.0 * size.1));
        let presences = case.found.iter().map(|found| found.presence).collect();
        assert!(logit_range(presences) > 0.5, "{name}");
        for (found, next) in case.found.iter().zip(case.found.iter().cycle().skip(1)) {
            let scores = found.objects.iter().map(|object| object.score_alone);
            assert!(logit_range(scores.collect()) > 0.9, "{name}");
            let masks = |found: &Found| Vec::from_iter(found.objects.iter().map(|o| o.mask(size)));
            let (masks, next) = (masks(found), masks(next));
            let partial = masks
                .iter()
                .filter(|m| (tenth..all - tenth).contains(&m.area()));
            let unlike = masks.windows(2).filter(|m| differing(&m[0], &m[1]) > tenth);
            let changed = masks
                .iter()
                .zip(&next)
                .filter(|(a, b)| differing(a, b) > tenth / 2);
            let counts = [partial.count(), unlike.count(), changed.count()];
            assert!(
                counts.iter().all(|&count| count > masks.len() / 2),
                "{name}: {counts:?}"
            );
        }
    }
}

#[test]
fn boxes_scores_and_masks_equal_those_of_transformers() {
    for name in CHECKPOINTS {
        let engine = Engine::new(settings(name)).unwrap();
        Gaps::of_all(&engine, &reference(name).cases).assert_within(1.0, F32);
    }
}

#[test]
#[ignore = "needs the folder of make_sam3_references.py --full-width, in VLRIG_REFERENCES"]
fn at_the_published_widths() {
    let (folder, mut settings) = (std::env::var("VLRIG_REFERENCES").unwrap(), tiny());
    let text = fs::read(format!("{folder}/reference.json")).unwrap();
    let Reference { cases, .. } = serde_json::from_slice(&text).unwrap();
    settings.set_model(Role::Grounder, folder);
    // Sums are ten times as long as in the tiny models, and a map has a hundred times the pixels.
    let bound = Gaps {
        score: 2e-4,
        edge: 2e-4,
        pixels: 1e-3,
    };
    Gaps::of_all(&Engine::new(settings).unwrap(), &cases).assert_within(1.0, bound);
}

#[test]
fn on_an_emulated_gpu_they_stray_about_as_far_as_transformers_does_in_bf16() {
    for name in CHECKPOINTS {
        let (engine, observed) = emulated_engine(settings(name), |_, _| {});
        let Reference { cases, in_bf16 } = reference(name);
        Gaps::of_all(&engine, &cases).assert_within(2.0, in_bf16);
        assert_eq!(observed.warnings(), [""; 0]);
    }
}

#[test]
fn one_encoding_serves_any_phrases_and_thresholds_with_or_without_the_presence() {
    let engine = Engine::new(settings("sam3")).unwrap();
    let case = &reference("sam3").cases[0];
    // More phrases than one batch takes.
    let order = [2, 0, 0, 1, 2, 1];
    let phrases = order.map(|at| case.phrases[at].clone());
    let (mut gaps, mut counts) = (Gaps::default(), Vec::new());
    for options in [above(0.3, false), above(0.3, true), above(1.0, false)] {
        let ours = engine.ground(&case.picture(&engine), &phrases, &options);
        let ours = ours.unwrap();
        for (index, at) in order.into_iter().enumerate() {
            gaps.measure(&ours[index], &case.found[at], &options);
        }
        counts.push(ours.iter().map(|ours| ours.objects.len()).sum::<usize>());
    }
    gaps.assert_within(1.0, F32);
    let all = order.len() * case.found[0].objects.len();
    assert!(
        all > counts[0] && counts[0] > counts[1] && counts[1] > 0,
        "{counts:?}"
    );
    assert_eq!(engine.pictures_encoded(), 1);
}

#[test]
fn strips_and_overlong_phrases_are_answered() {
    let engine = Engine::new(settings("sam3")).unwrap();
    let phrases = [40, 41].map(|words| "cat ".repeat(words));
    let ground = |(width, height)| {
        let plain = RgbImage::from_pixel(width, height, [200, 40, 90].into());
        let found = engine.ground(&Image::from_pixels(plain), &phrases, &above(0.0, true));
        let [first, second] = &found.unwrap()[..] else {
            panic!("two phrases have two answers")
        };
        assert_eq!(first.objects, second.objects);
        let masks = first
            .objects
            .iter()
            .map(|object| object.mask.as_ref().unwrap());
        assert!(masks.map(Mask::size).all(|size| size == (width, height)));
        Vec::from_iter(first.objects.iter().map(|object| object.score))
    };
    // One colour is the same picture at any size.
    let scores = ground((40, 40));
    assert!(!scores.is_empty());
    assert_eq!(ground((1, 70_000)), scores);
    assert_eq!(ground((70_000, 1)), scores);
}

/// The error from a copy of the published layout whose detector's config has `value` at `pointer`.
fn refusal(pointer: &str, value: Value) -> String {
    let folder = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture("tiny/sam3-published")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = &folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    *config["detector_config"].pointer_mut(pointer).unwrap() = value;
    fs::write(path, config.to_string()).unwrap();

    let mut settings = tiny();
    settings.set_model(Role::Grounder, folder.path().display().to_string());
    let engine = Engine::new(settings).unwrap();
    let picture = image(&engine, "pictures/tall.png", 0);
    let result = engine.ground(&picture, &["cat".into()], &GroundOptions::default());
    result.err().expect("an error").to_string()
}

#[test]
fn a_config_that_does_not_fit_is_refused_with_its_cause() {
    let faults = [
        (
            "/detr_encoder_config/num_layers",
            json!(1),
            "unused, among them detector_model.detr_encoder.layers.1.",
        ),
        (
            "/detr_decoder_config/num_layers",
            json!(3),
            "detr_decoder.layers.2.",
        ),
        ("/detr_decoder_config/num_layers", json!(0), "nonzero"),
        ("/detr_decoder_config/num_queries", json!(8), "not [8, 16]"),
        (
            "/mask_decoder_config/num_attention_heads",
            json!(3),
            "16 does not divide into 3",
        ),
        (
            "/vision_config/scale_factors",
            json!([1.0]),
            "scale_factors is [1.0]",
        ),
        (
            "/vision_config/backbone_config/image_size",
            json!(2),
            "0 patches wide",
        ),
        (
            "/vision_config/backbone_config/window_size",
            json!(60_000),
            "a window 60000",
        ),
    ];
    for (pointer, value, cause) in faults {
        let message = refusal(pointer, value);
        assert!(message.contains(cause), "{pointer}: {message}");
    }
}
