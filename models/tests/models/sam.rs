//! SAM against transformers, from a picture's file to its masks and scores.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_media::RgbImage;
use vlrig_models::{Engine, Image, Mask, Object, PixelBox, Role, SegmentPrompt, Settings};

use crate::gpu::emulated_engine;
use crate::support::{fixture, image, model, tiny};

const TINY: [&str; 2] = ["tiny-sam", "tiny-sam-published"];

#[derive(Deserialize)]
struct Reference {
    model: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    file: String,
    /// The picture is repeated or cut to this.
    size: Option<(u32, u32)>,
    cues: Vec<SegmentPrompt>,
    found: Vec<Outline>,
}

#[derive(Deserialize)]
struct Outline {
    score: f32,
    /// Unset and set in turn, row by row.
    runs: Vec<usize>,
}

fn settings(segmenter: &str) -> Settings {
    let mut settings = tiny();
    settings.set_model(Role::Segmenter, model(segmenter));
    settings
}

fn reference(name: &str) -> Reference {
    let text = fs::read_to_string(fixture(&format!("references/{name}.json")));
    serde_json::from_str(&text.unwrap()).unwrap()
}

impl Case {
    fn image(&self, engine: &Engine) -> Image {
        let whole = image(engine, &self.file, 0);
        let Some((width, height)) = self.size else {
            return whole;
        };
        let tile = whole.pixels().unwrap();
        let pixel = |x, y| tile[(x % tile.width(), y % tile.height())];
        Image::from_pixels(RgbImage::from_fn(width, height, pixel))
    }
}

impl Outline {
    fn mask(&self, size: (u32, u32)) -> Mask {
        let runs = self.runs.iter().zip([false, true].into_iter().cycle());
        let pixels = Vec::from_iter(runs.flat_map(|(&length, is_set)| vec![is_set; length]));
        assert_eq!(pixels.len(), (size.0 * size.1) as usize);
        Mask::from_fn(size, |x, y| pixels[(y * size.0 + x) as usize])
    }
}

fn mask(object: &Object) -> &Mask {
    object.mask.as_ref().unwrap()
}

fn assert_matches(engine: &Engine, reference: &Reference, least_iou: f64, score_tolerance: f32) {
    for case in &reference.cases {
        let image = case.image(engine);
        let (size, objects) = (
            image.size(),
            engine.segment(&image, &case.cues).unwrap().objects,
        );
        let expected = Vec::from_iter(case.found.iter().map(|outline| outline.mask(size)));
        assert_eq!(objects.len(), expected.len());
        for (index, object) in objects.iter().enumerate() {
            let what = format!(
                "{} on {} at {size:?}, cue {index}",
                reference.model, case.file
            );
            let share = expected[index].area() as f64 / f64::from(size.0 * size.1);
            assert!((0.01..0.9).contains(&share), "{what} tests little");
            // No other cue's mask would pass for this one's.
            let alike = |other: &&Mask| other.iou(&expected[index]) >= least_iou;
            assert_eq!(expected.iter().filter(alike).count(), 1, "{what}");

            let (iou, gap) = (
                mask(object).iou(&expected[index]),
                object.score - case.found[index].score,
            );
            println!("{what}: IoU {iou:.4}, score off by {gap:.1e}");
            assert!(iou >= least_iou && gap.abs() <= score_tolerance, "{what}");
        }
    }
}

#[test]
fn tiny_sam_matches_transformers() {
    for reference in TINY.map(reference) {
        for reference_kernels in [false, true] {
            let mut settings = settings(&reference.model);
            settings.protocol.reference_kernels = reference_kernels;
            assert_matches(&Engine::new(settings).unwrap(), &reference, 0.999, 1e-5);
        }
    }
}

#[test]
fn tiny_sam_matches_transformers_on_an_emulated_gpu() {
    for reference in TINY.map(reference) {
        let (engine, observed) = emulated_engine(settings(&reference.model), |_, _| {});
        assert_matches(&engine, &reference, 0.96, 0.01);
        assert!(observed.warnings().is_empty());
    }
}

#[test]
fn real_sam_matches_transformers() {
    let reference = reference("sam-vit-base");
    let engine = Engine::new(settings(&reference.model)).unwrap();
    assert_matches(&engine, &reference, 0.98, 0.01);
}

#[test]
fn cues_give_the_same_alone_and_together_from_one_encoding() {
    let engine = Engine::new(settings("tiny/sam")).unwrap();
    let image = image(&engine, "pictures/wide.png", 0);
    // More than two batches, of unequal numbers of tokens.
    let cues = Vec::from_iter((0..37u8).map(|index| {
        let (mut cue, at) = (SegmentPrompt::default(), f32::from(index));
        cue.on = (0..=index % 4)
            .map(|point| [4.0 * at, 20.0 * f32::from(point)])
            .collect();
        cue.bounds = (index % 3 == 0).then(|| [at, 5.0, 150.0 - at, 60.0].into());
        cue
    }));
    let together = engine.segment(&image, &cues).unwrap().objects;
    let alone = |cue| engine.segment(&image, &[cue]).unwrap().objects;
    assert_eq!(together, Vec::from_iter(cues.into_iter().flat_map(alone)));
    assert_eq!(engine.pictures_encoded(), 1);
}

#[test]
fn a_mask_has_the_size_of_any_picture() {
    let engine = Engine::new(settings("tiny/sam")).unwrap();
    for (width, height) in [(1, 1), (1, 900), (3000, 2), (2600, 1900)] {
        let image = Image::from_pixels(RgbImage::from_pixel(width, height, [200, 90, 30].into()));
        let whole = PixelBox::from([0, 0, width, height].map(|at| at as f32));
        let objects = engine.segment(&image, &[whole.into()]).unwrap().objects;
        assert_eq!(mask(&objects[0]).size(), (width, height));
        assert!(objects[0].score.is_finite());
    }
}

fn copy_of_tiny_sam() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture("tiny/sam")).unwrap().flatten() {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

#[test]
fn values_that_are_not_numbers_do_not_pass_for_an_empty_mask() {
    for head in ["iou_prediction_head", "output_hypernetworks_mlps.0"] {
        let folder = copy_of_tiny_sam();
        let path = folder.path().join("model.safetensors");
        let mut bytes = fs::read(&path).unwrap();
        let (header, tensors) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
        let bias = tensors.info(&format!("mask_decoder.{head}.proj_out.bias"));
        let (start, end) = bias.unwrap().data_offsets;
        // All ones are a NaN in any floating-point format.
        bytes[size_of::<u64>() + header..][start..end].fill(0xff);
        fs::write(path, bytes).unwrap();
        let engine = Engine::new(settings(folder.path().to_str().unwrap())).unwrap();
        let cue = PixelBox::from([1.0, 1.0, 20.0, 20.0]).into();
        let result = engine.segment(&image(&engine, "pictures/wide.png", 0), &[cue]);
        let message = result.err().expect(head).to_string();
        assert!(message.contains("not numbers"), "{head}: {message}");
    }
}

#[test]
fn a_config_that_does_not_fit_its_weights_is_refused() {
    let cases = [
        ("/vision_config/num_hidden_layers", json!(2), "unused"),
        (
            "/vision_config/global_attn_indexes",
            json!([2]),
            "rel_pos_h",
        ),
        ("/vision_config/image_size", json!(80), "longest_edge = 88"),
        ("/vision_config/patch_size", json!(200), "patch_size = 200"),
        ("/vision_config/window_size", json!(0), "config.json"),
        (
            "/mask_decoder_config/num_attention_heads",
            json!(3),
            "num_attention_heads",
        ),
    ];
    for (field, value, expected) in cases {
        let folder = copy_of_tiny_sam();
        let path = folder.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        *config.pointer_mut(field).unwrap() = value;
        fs::write(path, config.to_string()).unwrap();
        let engine = Engine::new(settings(folder.path().to_str().unwrap())).unwrap();
        let cue = PixelBox::from([1.0, 1.0, 20.0, 20.0]).into();
        let result = engine.segment(&image(&engine, "pictures/wide.png", 0), &[cue]);
        let message = result.err().expect(field).to_string();
        assert!(message.contains(expected), "{field}: {message}");
    }
}
