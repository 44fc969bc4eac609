//! Depth and camera poses against transformers and Depth Anything 3's own package.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use vlrig_media::RgbImage;
use vlrig_models::{DepthMap, DepthScale, Engine, Error, Image, Palette, Pose, Role, Settings};

use crate::gpu::emulated_engine;
use crate::support::{fixture, image, model, tiny};

const V2: &str = "depth-anything-v2";

#[derive(Deserialize)]
struct References {
    stride: usize,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    depth_model: Option<String>,
    camera_model: Option<String>,
    side: Option<u32>,
    views: Vec<(String, [f32; 4])>,
    scale: DepthScale,
    results: Vec<Expected>,
}

#[derive(Deserialize)]
struct Expected {
    /// `None` in the margins that the reference cuts off.
    depth: Vec<Option<f64>>,
    intrinsics: Option<[f64; 4]>,
    extrinsics: Option<[f64; 12]>,
}

fn references() -> References {
    serde_json::from_slice(&fs::read(fixture("references/depth.json")).unwrap()).unwrap()
}

fn settings(depth: Option<&str>, camera: Option<&str>, side: Option<u32>) -> Settings {
    let mut settings = tiny();
    settings.set_model(
        Role::DepthModel,
        depth
            .map(|name| model(&format!("tiny/{name}")))
            .unwrap_or_default(),
    );
    settings.set_model(
        Role::CameraModel,
        camera
            .map(|name| model(&format!("tiny/{name}")))
            .unwrap_or_default(),
    );
    settings.protocol.depth_side = side;
    settings
}

fn engine(depth: &str, camera: &str) -> Engine {
    Engine::new(settings(Some(depth), Some(camera), Some(70))).unwrap()
}

/// Overlapping windows on one picture.
fn pan(engine: &Engine, count: usize) -> Vec<Image> {
    let wide = image(engine, "pictures/wide.png", 0);
    let window = |view| [20.0 * view as f32, 0.0, 20.0 * view as f32 + 80.0, 55.0].into();
    (0..count)
        .map(|view| wide.crop(window(view)).unwrap())
        .collect()
}

fn root_mean_square(values: impl Iterator<Item = f64>) -> f64 {
    let squares: Vec<_> = values.map(|value| value * value).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}

/// How far a case's results are from the reference's, at the worst of its views.
#[derive(Debug, Default)]
struct Gaps {
    /// These two are in standard deviations of the reference's depth.
    worst_depth: f64,
    typical_depth: f64,
    /// As a share of each number.
    intrinsics: f64,
    /// As a share of the length of all twelve.
    extrinsics: f64,
}

impl Case {
    fn settings(&self) -> Settings {
        settings(
            self.depth_model.as_deref(),
            self.camera_model.as_deref(),
            self.side,
        )
    }

    fn run(&self, engine: &Engine) -> Vec<(DepthMap, Option<Pose>)> {
        let open = |(file, bounds): &(String, [f32; 4])| {
            let whole = image(engine, &format!("pictures/{file}"), 0);
            whole.crop((*bounds).into()).unwrap()
        };
        let images: Vec<_> = self.views.iter().map(open).collect();
        if let [only] = &images[..] {
            return vec![(engine.depth(only).unwrap(), None)];
        }
        let trajectory = engine.camera(&images).unwrap();
        assert_eq!(trajectory.metric, self.scale == DepthScale::Metres);
        let views = trajectory.views.into_iter();
        views.map(|view| (view.depth, Some(view.pose))).collect()
    }

    /// Its first two views, with what the CPU makes of them in f32.
    fn first_pair(mut self, stride: usize) -> Self {
        self.views.truncate(2);
        let expected = |(map, pose): (DepthMap, Option<Pose>)| Expected {
            depth: Vec::from_iter(
                map.values()
                    .iter()
                    .step_by(stride)
                    .map(|&it| Some(it.into())),
            ),
            intrinsics: map.intrinsics().map(|it| [it.fx, it.fy, it.cx, it.cy]),
            extrinsics: pose.map(|pose| {
                std::array::from_fn(|at| {
                    *pose.rotation[at / 4]
                        .get(at % 4)
                        .unwrap_or(&pose.translation[at / 4])
                })
            }),
        };
        let results = self.run(&Engine::new(self.settings()).unwrap());
        self.results = results.into_iter().map(expected).collect();
        self
    }

    fn gaps(&self, engine: &Engine, stride: usize) -> Gaps {
        let (found, mut gaps) = (self.run(engine), Gaps::default());
        assert_eq!(found.len(), self.results.len());
        for ((map, pose), expected) in found.iter().zip(&self.results) {
            assert_eq!(map.scale(), self.scale);
            let values = map.values();
            assert_eq!(values.len().div_ceil(stride), expected.depth.len());
            let pairs: Vec<_> = (values.iter().step_by(stride).zip(&expected.depth))
                .filter_map(|(&found, &expected)| Some((f64::from(found), expected?)))
                .collect();
            let mean = pairs.iter().map(|pair| pair.1).sum::<f64>() / pairs.len() as f64;
            let spread = root_mean_square(pairs.iter().map(|pair| pair.1 - mean));
            assert!(spread > 0.1 * mean, "the reference is nearly flat");
            let mut errors: Vec<_> = pairs.iter().map(|(a, b)| (a - b).abs() / spread).collect();
            errors.sort_by(f64::total_cmp);
            gaps.worst_depth = gaps.worst_depth.max(errors[errors.len() - 1]);
            gaps.typical_depth = gaps.typical_depth.max(errors[errors.len() / 2]);

            assert_eq!(map.intrinsics().is_some(), expected.intrinsics.is_some());
            if let Some((lens, expected)) = map.intrinsics().zip(expected.intrinsics) {
                for (found, expected) in [lens.fx, lens.fy, lens.cx, lens.cy].iter().zip(expected) {
                    gaps.intrinsics = gaps.intrinsics.max((found / expected - 1.0).abs());
                }
            }
            if let Some(pose) = pose {
                let rows = pose.rotation.iter().zip(pose.translation);
                let found = rows.flat_map(|(&[x, y, z], offset)| [x, y, z, offset]);
                let expected = expected.extrinsics.unwrap();
                let error = root_mean_square(found.zip(expected).map(|(a, b)| a - b));
                gaps.extrinsics = gaps
                    .extrinsics
                    .max(error / root_mean_square(expected.into_iter()));
            }
        }
        gaps
    }
}

#[test]
fn every_model_equals_its_reference() {
    let References { stride, cases } = references();
    let mut all = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        for pair in case.results.windows(2) {
            let [first, second] = [0, 1].map(|view| pair[view].extrinsics.unwrap());
            let change = root_mean_square(first.iter().zip(second).map(|(a, b)| a - b));
            assert!(
                change > 0.01,
                "case {index}: the reference's cameras hardly differ"
            );
        }
        all.push(case.gaps(&Engine::new(case.settings()).unwrap(), stride));
    }
    all.iter().for_each(|gaps| println!("{gaps:?}"));
    // OpenCV's cubic rounds about one value in 10,000 the other way, which is most of this.
    let close =
        |gaps: &Gaps| gaps.worst_depth < 1e-3 && gaps.intrinsics.max(gaps.extrinsics) < 5e-5;
    assert!(all.iter().all(close), "{all:#?}");
}

#[test]
fn the_emulated_gpu_is_within_bf16s_error() {
    let References { stride, cases } = references();
    let small = |case: Case| match (case.depth_model.as_deref(), case.camera_model.as_deref()) {
        (Some(V2), _) => (case.side == Some(98)).then_some(case),
        // Two of its four views all but tie as the reference view, so rounding would decide.
        (_, Some("da3-nested")) => Some(case.first_pair(stride)),
        _ => (case.views.len() == 2).then_some(case),
    };
    let cases: Vec<_> = cases.into_iter().filter_map(small).collect();
    assert_eq!(cases.len(), 3);
    for case in cases {
        let (engine, observed) = emulated_engine(case.settings(), |_, _| {});
        let gaps = case.gaps(&engine, stride);
        println!("in bf16: {gaps:?}");
        assert!(
            gaps.typical_depth < 0.05 && gaps.intrinsics < 0.02 && gaps.extrinsics < 0.03,
            "{:?}: {gaps:?}",
            case.camera_model
        );
        assert!(engine.precision() == "bf16" && observed.warnings().is_empty());
    }
}

#[test]
fn a_point_has_the_value_of_its_pixel_and_near_is_bright() {
    for name in [V2, "da3"] {
        let engine = engine(name, "da3");
        let map = engine
            .depth(&image(&engine, "pictures/wide.png", 0))
            .unwrap();
        let values = map.values();
        for (pixel, value) in values.iter().enumerate() {
            let found = map.at((pixel % 150) as f32 + 0.5, (pixel / 150) as f32 + 0.5);
            assert!((found - value).abs() < 1e-4, "{name} at {pixel}");
        }
        assert_eq!(map.at(-9.0, f32::INFINITY), map.at(0.0, 67.0));

        let by_value = |a: &usize, b: &usize| values[*a].total_cmp(&values[*b]);
        let mut ends = [
            (0..values.len()).min_by(by_value),
            (0..values.len()).max_by(by_value),
        ];
        if map.scale() == DepthScale::Inverse {
            ends.reverse();
        }
        for (palette, near_and_far) in [
            (Palette::Grey, [[255; 3], [0; 3]]),
            (Palette::Inferno, [[252, 255, 164], [0, 0, 4]]),
        ] {
            let picture = map.picture(palette).unwrap().pixels().unwrap();
            let colours = ends.map(|pixel| picture.as_chunks::<3>().0[pixel.unwrap()]);
            assert_eq!(colours, near_and_far, "{name}");
        }
    }
}

#[test]
fn margins_that_the_views_do_not_share_are_estimated_too() {
    let engine = Engine::new(settings(Some("da3"), Some("da3"), Some(98))).unwrap();
    let images = ["wide", "tall"].map(|name| image(&engine, &format!("pictures/{name}.png"), 0));
    let joint = engine.camera(&images).unwrap().views.swap_remove(0).depth;
    let alone = engine.depth(&images[0]).unwrap();
    let ratios = [(3.0, 9.0), (30.0, 50.0), (120.0, 30.0), (145.0, 60.0)]
        .map(|(x, y)| joint.at(x, y) / alone.at(x, y));
    assert!(
        ratios
            .iter()
            .all(|ratio| (ratio / ratios[0] - 1.0).abs() < 1e-4),
        "{ratios:?}"
    );
    assert!(
        (0.3..3.0).contains(&ratios[0]) && ratios[0] != 1.0,
        "{ratios:?}"
    );
    assert_eq!(engine.loaded_models().unwrap().len(), 1);
}

#[test]
fn any_metric_depth_model_gives_poses_and_depths_one_scale() {
    let [relative, metric] = [V2, "depth-anything-v2-metric"].map(|name| engine(name, "da3"));
    let images = pan(&relative, 2);
    let [before, after] = [&relative, &metric].map(|engine| engine.camera(&images).unwrap());
    assert!(after.metric && after.words().contains("metres") && !before.words().contains("metre"));
    assert_eq!(relative.roles_used(), [Role::CameraModel]);
    let (from, to) = (&before.views[1], &after.views[1]);
    let factor = f64::from(to.depth.at(40.0, 20.0) / from.depth.at(40.0, 20.0));
    assert!((factor - 1.0).abs() > 0.05, "{factor}");
    assert!((to.motion.right / from.motion.right / factor - 1.0).abs() < 1e-4);
    assert_eq!(to.motion.yaw, from.motion.yaw);
    assert!(metric.depth(&images[0]).unwrap().intrinsics().is_some());
}

#[test]
fn cached_results_are_exact_and_load_no_weights() {
    let folder = tempfile::tempdir().unwrap();
    let start = |depth, camera, side| {
        let mut settings = settings(depth, camera, Some(side));
        settings.cache_dir = Some(folder.path().into());
        Engine::new(settings).unwrap()
    };
    let [fresh, again] = [(); 2].map(|()| start(Some("da3-metric"), Some("da3"), 70));
    let mut images = pan(&fresh, 3);
    let [first, second] = [&fresh, &again].map(|engine| engine.camera(&images).unwrap());
    assert!(!first.cached && second.cached && second.metric);
    for (a, b) in first.views.iter().zip(&second.views) {
        assert_eq!(
            (a.pose, a.intrinsics, a.depth.values()),
            (b.pose, b.intrinsics, b.depth.values())
        );
    }
    let [first, second] = [&fresh, &again].map(|engine| engine.depth(&images[0]).unwrap());
    assert!(!first.cached() && second.cached() && first.values() == second.values());
    assert!(again.loaded_models().unwrap().is_empty());

    let cached_depth = |engine: Engine| engine.depth(&images[0]).unwrap().cached();
    assert!(!cached_depth(start(Some("da3-metric"), None, 70)));
    assert!(!cached_depth(start(Some("da3-metric"), Some("da3"), 84)));
    assert!(!start(None, Some("da3"), 70).camera(&images).unwrap().cached);
    images.swap(1, 2);
    assert!(!again.camera(&images).unwrap().cached);
}

#[test]
fn pictures_of_any_shape_get_a_map_of_their_size() {
    for (name, side) in [(V2, None), ("da3", Some(70)), ("da3-nested", Some(0))] {
        let engine = Engine::new(settings(Some(name), None, side)).unwrap();
        for (width, height) in [(1, 1), (1, 900), (20_000, 2)] {
            let pixels = RgbImage::from_fn(width, height, |x, y| [x as u8, y as u8, 90].into());
            let map = engine.depth(&Image::from_pixels(pixels)).unwrap();
            let values = map.values();
            assert_eq!(values.len(), (width * height) as usize);
            assert!(
                values.iter().all(|value| (0.0..1e4).contains(value)),
                "{name}"
            );
            assert!(values.len() > 1 || map.median() == values[0]);
            let size = map.picture(Palette::Inferno).unwrap().size();
            assert_eq!(size.0.max(size.1), width.max(height).min(1536));
        }
    }
}

#[test]
fn a_small_and_a_large_copy_of_a_view_get_one_camera() {
    // At the pictures' own side, the smaller is enlarged, and the larger is not cut down to it.
    for side in [0, 140] {
        let engine = Engine::new(settings(None, Some("da3"), Some(side))).unwrap();
        let ramp = |scale: u32| {
            let level = |at: u32| ((at as f32 + 0.5) * 3.0 / scale as f32).round() as u8;
            let pixel = |x, y| [level(x), level(y), 90].into();
            Image::from_pixels(RgbImage::from_fn(35 * scale, 21 * scale, pixel))
        };
        let [alike, mixed] = [4, 1].map(|scale| engine.camera(&[ramp(4), ramp(scale)]).unwrap());
        let (large, small) = (&alike.views[1], &mixed.views[1]);
        assert_eq!(small.depth.values().len(), 35 * 21);
        let ratios = [
            large.intrinsics.fx / small.intrinsics.fx / 4.0,
            large.intrinsics.cy / small.intrinsics.cy / 4.0,
            (large.depth.at(60.0, 40.0) / small.depth.at(15.0, 10.0)).into(),
        ];
        assert!(
            ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.01),
            "{ratios:?}"
        );
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, request_fault: bool, words: &str) {
    let error = result.err().expect("it is refused");
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.is_request_fault(), request_fault, "{error}");
}

#[test]
fn what_cannot_be_estimated_is_refused() {
    let sound = engine(V2, "da3");
    let images = pan(&sound, 2);
    for count in [0, 1, 33] {
        let views = vec![images[0].clone(); count];
        assert_refused(
            sound.camera(&views),
            true,
            &format!("2 to 32 views of one scene, not {count}"),
        );
    }
    let unlike = [(400, 400), (400, 9)].map(|(x, y)| Image::from_pixels(RgbImage::new(x, y)));
    assert_refused(
        sound.camera(&unlike),
        true,
        "view 1 is 400x400 and view 2 is 400x9",
    );
    let hairline = Image::from_pixels(RgbImage::new(1, 65_536));
    assert_refused(sound.depth(&hairline), true, "65536 pixels long");
    for name in [V2, "da3-metric"] {
        assert_refused(
            engine(V2, name).camera(&images),
            false,
            "estimates no poses",
        );
    }
    assert_refused(
        engine("clip", "da3").depth(&images[0]),
        false,
        "for --depth-model",
    );
    let none = Engine::new(settings(None, None, None)).unwrap();
    assert_refused(none.depth(&images[0]), false, "--depth-model");
    assert_refused(none.camera(&images), false, "--camera-model");
    for side in [13, 1541] {
        let engine = Engine::new(settings(Some(V2), None, Some(side))).unwrap();
        assert_refused(engine.depth(&images[0]), false, "not from 14 to 1540");
    }
}

/// The depth of a picture by a copy of `name` with one value of its config changed.
fn depth_with(name: &str, pointer: &str, value: Value) -> Result<DepthMap, Error> {
    let folder = tempfile::tempdir().unwrap();
    let copy = |file: &Path| folder.path().join(file);
    for entry in fs::read_dir(fixture(&format!("tiny/{name}")))
        .unwrap()
        .flatten()
    {
        fs::copy(entry.path(), copy(entry.file_name().as_ref())).unwrap();
    }
    let path = copy("config.json".as_ref());
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let (section, key) = pointer.rsplit_once('/').unwrap();
    config.pointer_mut(section).unwrap()[key] = value;
    fs::write(&path, config.to_string()).unwrap();
    let mut settings = settings(None, Some("da3"), Some(70));
    settings.set_model(Role::DepthModel, folder.path().display().to_string());
    let engine = Engine::new(settings).unwrap();
    engine.depth(&pan(&engine, 1)[0])
}

#[test]
fn da3mono_is_the_metric_network_without_a_scale() {
    let mono = depth_with("da3-metric", "/model_name", json!("da3mono-large")).unwrap();
    let uncalibrated = Engine::new(settings(Some("da3-metric"), None, Some(70))).unwrap();
    assert_eq!(mono.scale(), DepthScale::Relative);
    assert_eq!(
        mono.values(),
        uncalibrated.depth(mono.image()).unwrap().values()
    );
}

#[test]
fn a_config_that_does_not_fit_is_named() {
    for (name, pointer, value, words) in [
        (V2, "/head_in_index", json!(0), "head_in_index = 0"),
        (
            V2,
            "/backbone_config/out_indices",
            json!([1, 2, 3, 9]),
            "output layers",
        ),
        (
            V2,
            "/backbone_config/num_attention_heads",
            json!(0),
            "config.json",
        ),
        (
            "da3",
            "/config/net/name",
            json!("vith"),
            "backbone \"vith\"",
        ),
        ("da3", "/config/net/num_heads", json!(3), "3 heads"),
        ("da3", "/config/net/qknorm_start", json!(3), "q_norm"),
        (
            "da3",
            "/config/head/activation",
            json!("relu"),
            "activation = \"relu\"",
        ),
        ("da3", "/config/head/features", json!(16), "has shape"),
        ("da3-nested", "/config/metric", json!(null), "backbone null"),
    ] {
        assert_refused(depth_with(name, pointer, value), false, words);
    }
}

/// Real DINOv2 has a few very large activations, which random weights lack and bf16 could lose.
#[test]
#[ignore = "needs VLRIG_FULL_SIZE, a folder from make_full_size_checkpoints.py"]
fn full_size_backbones_keep_their_depth_in_bf16() {
    let folder = std::env::var("VLRIG_FULL_SIZE").unwrap();
    // The second limit is the error of the makers' own bf16 autocast on this checkpoint and picture.
    for (name, limit) in [(V2, 0.03), ("da3-small", 0.091)] {
        let mut settings = settings(None, None, Some(154));
        settings.set_model(Role::DepthModel, format!("{folder}/{name}"));
        let (gpu, observed) = emulated_engine(settings.clone(), |_, _| {});
        let [rounded, exact] = [gpu, Engine::new(settings).unwrap()].map(|engine| {
            let picture = image(&engine, "pictures/coffee.jpg", 0);
            Vec::from_iter(
                engine
                    .depth(&picture)
                    .unwrap()
                    .values()
                    .into_iter()
                    .map(f64::from),
            )
        });
        let error = root_mean_square(rounded.iter().zip(&exact).map(|(a, b)| a - b));
        let share = error / root_mean_square(exact.into_iter());
        println!("{name}: the error is {share:.4} of the depth");
        assert!(
            share < limit && observed.warnings().is_empty(),
            "{name}: {share}"
        );
    }
}
