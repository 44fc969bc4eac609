//! OWLv2 against transformers, from the picture file to the box.
//!
//! `tests/fixtures/make_owlv2_references.py` made the expected values.

use std::fs;

use serde::Deserialize;
use vlrig_media::RgbImage;
use vlrig_models::{Engine, GroundOptions, Image, Object, PixelBox, Role, Settings, Tiles};

use crate::gpu::emulated_engine;
use crate::support::{fixture, image, model};

const MODELS: [&str; 2] = ["owlv2", "owlv2-resaved"];

#[derive(Deserialize)]
struct Reference {
    threshold: f32,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    file: String,
    size: Option<(u32, u32)>,
    queries: Vec<String>,
    found: Vec<Vec<Detection>>,
}

#[derive(Deserialize)]
struct Detection {
    score: f32,
    #[serde(rename = "box")]
    bounds: PixelBox,
}

impl Reference {
    fn read(name: &str) -> Self {
        let path = fixture(&format!("references/tiny-{name}.json"));
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }
}

impl Case {
    fn image(&self, engine: &Engine) -> Image {
        let whole = image(engine, &self.file, 0);
        let Some((width, height)) = self.size else {
            return whole;
        };
        let tile = whole.pixels().unwrap();
        Image::from_pixels(RgbImage::from_fn(width, height, |x, y| {
            *tile.get_pixel(x % tile.width(), y % tile.height())
        }))
    }
}

fn settings(grounder: String) -> Settings {
    let mut settings = Settings::new("", "");
    settings.set_model(Role::Grounder, grounder);
    settings.set_model(Role::Segmenter, "none");
    settings
}

fn tiny(name: &str) -> Settings {
    settings(model(&format!("tiny/{name}")))
}

/// The detector's own boxes, clipped and nothing more.
fn boxes(engine: &Engine, image: &Image, queries: &[String], threshold: f32) -> Vec<Vec<Object>> {
    let mut options = GroundOptions::default();
    (options.threshold, options.overlap, options.tiles) = (Some(threshold), 1.0, Tiles::Grid(1));
    let found = engine.ground(image, queries, &options).unwrap();
    found.into_iter().map(|found| found.objects).collect()
}

/// Those of transformers' boxes that reach into the picture, clipped to it.
fn inside(found: &[Detection], image: &Image) -> Vec<Detection> {
    let clipped = found.iter().map(|found| Detection {
        bounds: found.bounds.clipped_to(PixelBox::whole(image.size())),
        ..*found
    });
    clipped.filter(|found| found.bounds.area() > 0.0).collect()
}

/// How far the most similar of `objects` is, in score or in shares of the picture's long side.
fn gap(expected: &Detection, objects: &[Object], image: &Image) -> f32 {
    let side = image.size().0.max(image.size().1) as f32;
    let gap = |object: &Object| {
        let [ours, theirs] = [object.bounds, expected.bounds].map(<[f32; 4]>::from);
        let edges = (0..4).map(|edge| (ours[edge] - theirs[edge]).abs() / side);
        edges.fold((object.score - expected.score).abs(), f32::max)
    };
    objects.iter().map(gap).fold(f32::INFINITY, f32::min)
}

#[test]
fn boxes_and_scores_match_transformers_on_both_kinds_of_kernel() {
    for (name, reference_kernels) in MODELS.iter().flat_map(|name| [(name, false), (name, true)]) {
        let (reference, mut settings) = (Reference::read(name), tiny(name));
        settings.protocol.reference_kernels = reference_kernels;
        let engine = Engine::new(settings).unwrap();
        let (mut worst, mut scores) = (0f32, Vec::new());
        for (index, case) in reference.cases.iter().enumerate() {
            let image = case.image(&engine);
            let got = boxes(&engine, &image, &case.queries, reference.threshold);
            assert_eq!(got.len(), case.found.len());
            for (got, found) in got.iter().zip(&case.found) {
                let expected = inside(found, &image);
                assert_eq!(got.len(), expected.len(), "{name} {index}");
                let gaps = expected.iter().map(|expected| gap(expected, got, &image));
                worst = gaps.fold(worst, f32::max);
                assert!(worst < 5e-5, "{name} {index}: {worst}");
                scores.extend(got.iter().map(|object| (object.score * 100.0) as u32));
            }
        }
        println!("{name}: {} boxes within {worst:.1e}", scores.len());
        scores.sort();
        scores.dedup();
        assert!(scores.len() > 30, "{name}: the scores hardly vary");
    }
}

#[test]
fn boxes_and_scores_match_transformers_on_an_emulated_gpu() {
    let reference = Reference::read("owlv2");
    let (engine, gpu) = emulated_engine(tiny("owlv2"), |_, _| {});
    let (mut worst, mut count) = (0f32, 0);
    for case in &reference.cases[..2] {
        let image = case.image(&engine);
        // Every box, since bf16 can take a score to the other side of a threshold.
        let got = boxes(&engine, &image, &case.queries, 0.0);
        for (got, found) in got.iter().zip(&case.found) {
            let expected = inside(found, &image);
            let solid = expected.iter().filter(|found| found.bounds.area() > 20.0);
            for expected in solid {
                (worst, count) = (worst.max(gap(expected, got, &image)), count + 1);
            }
        }
    }
    println!("{count} boxes within {worst:.3} in bf16");
    assert!(count > 50 && worst < 0.03, "{count} within {worst}");
    assert_eq!(gpu.warnings(), [""; 0]);
}

#[test]
fn one_encoding_serves_every_query_and_a_query_is_blind_to_the_others() {
    let engine = Engine::new(tiny("owlv2")).unwrap();
    let image = image(&engine, "pictures/tall.png", 0);
    let queries = ["cat", "the red saucer on a table", "cup"].map(String::from);
    let together = boxes(&engine, &image, &queries, 0.1);
    assert!(together[0] != together[1] && together[0] != together[2]);
    for (query, together) in queries.chunks(1).zip(together) {
        let alone = boxes(&engine, &image, query, 0.1).remove(0);
        assert!(!alone.is_empty() && alone.len() == together.len());
        for Object { bounds, score, .. } in alone {
            assert!(gap(&Detection { score, bounds }, &together, &image) < 1e-5);
        }
    }
    assert_eq!(engine.pictures_encoded(), 1);
}

/// Padded in memory, as transformers pads, each of these would take three terabytes.
#[test]
fn a_hairline_is_all_but_a_black_square() {
    let engine = Engine::new(tiny("owlv2")).unwrap();
    let scores = |width, height, level| {
        let image = Image::from_pixels(RgbImage::from_pixel(width, height, [level; 3].into()));
        let found = boxes(&engine, &image, &["cup".into()], 0.0).remove(0);
        Vec::from_iter(found.iter().map(|object| object.score))
    };
    let black = scores(8, 8, 0);
    for line in [scores(1_000_000, 1, 255), scores(1, 1_000_000, 255)] {
        let is_known = |score: &f32| black.iter().any(|known| (known / score - 1.0).abs() < 1e-3);
        assert!(!line.is_empty() && line.iter().all(is_known), "{line:?}");
    }
}

#[test]
fn a_damaged_or_missing_vocabulary_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture("tiny/owlv2")).unwrap().flatten() {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let complaint = || {
        let engine = Engine::new(settings(folder.path().display().to_string())).unwrap();
        let image = image(&engine, "pictures/wide.png", 0);
        let result = engine.ground(&image, &["cup".into()], &GroundOptions::default());
        result.err().unwrap().to_string()
    };
    let merges = folder.path().join("merges.txt");
    for damaged in ["#version: 0.2\nnot known\n", ""] {
        fs::write(&merges, damaged).unwrap();
        assert!(complaint().contains("cannot use vocab.json and merges.txt"));
    }
    fs::remove_file(merges).unwrap();
    assert!(complaint().contains("merges.txt is missing"));
}

#[test]
fn boxes_come_without_masks_only_if_the_missing_segmenter_is_a_default() {
    let ground = |optional: &[Role]| {
        let mut settings = tiny("owlv2");
        settings.set_model(Role::Segmenter, "nobody/no-segmenter");
        settings.offline = true;
        settings.optional_models.extend(optional);
        let (engine, mut options) = (Engine::new(settings).unwrap(), GroundOptions::default());
        (options.threshold, options.tiles) = (Some(0.0), Tiles::Grid(1));
        let image = image(&engine, "pictures/wide.png", 0);
        engine.ground(&image, &["cup".into()], &options)
    };
    let objects = ground(&[Role::Segmenter]).unwrap().remove(0).objects;
    assert!(!objects.is_empty() && objects.iter().all(|object| object.mask.is_none()));
    let message = ground(&[]).err().unwrap().to_string();
    assert!(message.contains("no-segmenter"), "{message}");
}
