//! `vlrig tool`, and the perception functions of the host API.

mod host;

use std::fs;
use std::process::Command;

use image::{GrayImage, RgbImage};
use serde_json::{Value, json};

use crate::support::{Run, Scratch, fixture};

/// Adds a tiny model for each perception tool whose flag `command` lacks.
pub fn with_tiny_perception(command: &mut Command) -> &mut Command {
    let models = [
        ("--grounder", "owlv2"),
        ("--segmenter", "sam"),
        ("--ocr-model", "paddleocr-vl"),
        ("--depth-model", "depth-anything-v2-metric"),
        ("--camera-model", "da3"),
    ];
    for (flag, model) in models {
        if !command.get_args().any(|argument| argument == flag) {
            command.args([flag, &fixture(&format!("tiny/{model}"))]);
        }
    }
    command
}

pub fn run(scratch: &Scratch, arguments: &[&str]) -> Run {
    let mut command = scratch.with_tiny_models(&["tool", "--json"], &[], arguments);
    Run::of(with_tiny_perception(&mut command))
}

/// With `wide.png`, of 150 by 67 pixels, and `tall.png`.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for name in ["wide.png", "tall.png"] {
        scratch.write(
            name,
            fs::read(fixture(&format!("pictures/{name}"))).unwrap(),
        );
    }
    scratch
}

fn picture(scratch: &Scratch, path: &Value) -> RgbImage {
    image::open(scratch.path(path.as_str().unwrap()))
        .unwrap()
        .into_rgb8()
}

fn mask(scratch: &Scratch, object: &Value) -> GrayImage {
    image::open(scratch.path(object["mask"].as_str().unwrap()))
        .unwrap()
        .into_luma8()
}

fn corners(object: &Value) -> [f64; 4] {
    serde_json::from_value(object["box"].clone()).unwrap()
}

#[test]
fn ground_writes_numbered_masks_whose_areas_it_reports() {
    let scratch = scratch();
    for grounder in ["owlv2", "sam3"] {
        let model = fixture(&format!("tiny/{grounder}"));
        let flags = [
            "--grounder",
            &model,
            "--threshold",
            "0.01",
            "--out",
            grounder,
        ];
        let arguments = [
            &["ground", "wide.png", "--query", "cat", "--query", "a cup"],
            &flags[..],
        ]
        .concat();
        let found = run(&scratch, &arguments).json();
        let objects = found["objects"].as_array().unwrap();
        assert!(objects.len() > 1, "{found}");
        for object in objects {
            let (mask, [x1, y1, x2, y2]) = (mask(&scratch, object), corners(object));
            assert_eq!(mask.dimensions(), (150, 67));
            assert_eq!(
                object["area"],
                mask.pixels().filter(|pixel| pixel[0] > 0).count()
            );
            assert!(0.0 <= x1 && x1 < x2 && x2 <= 150.0 && 0.0 <= y1 && y1 < y2 && y2 <= 67.0);
        }
        assert_ne!(
            picture(&scratch, &found["overlay"]),
            picture(&scratch, &json!("wide.png"))
        );

        let again = run(&scratch, &arguments).json();
        assert_eq!(again["objects"], found["objects"]);
        assert_eq!(
            (
                &again["queries"][1]["cached"],
                &again["timings"]["perceive"]
            ),
            (&json!(true), &json!(0.0))
        );
    }
}

#[test]
fn ground_in_a_box_or_in_tiles_answers_in_the_whole_pictures_pixels() {
    let scratch = scratch();
    let objects = |file: &str, flags: &[&str]| {
        let start = ["ground", file, "--query", "cat", "--no-masks"];
        let found = run(&scratch, &[&start, flags].concat()).json();
        Vec::from_iter(found["objects"].as_array().unwrap().iter().map(corners))
    };
    run(
        &scratch,
        &[
            "zoom",
            "wide.png",
            "--box",
            "[60; 7; 150; 67]",
            "--out",
            "part",
        ],
    )
    .json();
    let whole = picture(&scratch, &json!("wide.png"));
    let expected = image::imageops::crop_imm(&whole, 60, 7, 90, 60).to_image();
    assert_eq!(picture(&scratch, &json!("part/zoom.png")), expected);
    let (alone, placed) = (
        objects("part/zoom.png", &[]),
        objects("wide.png", &["--box", "60,7,150,67"]),
    );
    assert!(!alone.is_empty() && alone.len() == placed.len());
    for (alone, placed) in alone.iter().zip(placed) {
        assert!((0..4).all(|i| (alone[i] + [60.0, 7.0][i % 2] - placed[i]).abs() < 1e-3));
    }

    // The last of four tiles reaches 15% of a cell into its neighbours.
    let (plain, tile) = (
        objects("wide.png", &[]),
        objects("wide.png", &["--box", "63,28,150,67"]),
    );
    let tiled = objects("wide.png", &["--tiles", "2"]);
    assert!(
        tiled
            .iter()
            .any(|found| tile.contains(found) && !plain.contains(found))
    );
}

#[test]
fn finding_nothing_is_a_result_with_advice() {
    let scratch = scratch();
    let arguments = [
        "tool",
        "ground",
        "wide.png",
        "--query",
        "cat",
        "--threshold",
        "1",
        "--out",
        "seen",
    ];
    let run = Run::of(with_tiny_perception(&mut scratch.command(&arguments)));
    assert!(
        run.code == Some(0) && run.stdout.starts_with("cat: none found; try"),
        "{run:?}"
    );
    let stored: Value =
        serde_json::from_slice(&fs::read(scratch.path("seen/result.json")).unwrap()).unwrap();
    assert_eq!(stored["objects"], json!([]));
}

#[test]
fn depth_is_at_the_pictures_size_and_says_whether_it_is_metric() {
    let scratch = scratch();
    for (model, units) in [
        ("depth-anything-v2", "inverse"),
        ("da3", "relative"),
        ("da3-nested", "metres"),
    ] {
        let model = fixture(&format!("tiny/{model}"));
        let map = run(
            &scratch,
            &[
                "depth",
                "tall.png",
                "--depth-model",
                &model,
                "--out",
                "seen",
            ],
        )
        .json();
        assert_eq!(
            (&map["units"], &map["metric"]),
            (&json!(units), &json!(units == "metres"))
        );
        assert_eq!(picture(&scratch, &map["picture"]).dimensions(), (45, 101));
        let array = fs::read(scratch.path("seen/depth.npy")).unwrap();
        assert!(String::from_utf8_lossy(&array[..128]).contains("'shape': (101, 45)"));
        let values = array[128..]
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| f32::from_le_bytes(bytes));
        assert_eq!(values.len(), 45 * 101);
        assert_eq!(
            values.fold(f32::MIN, f32::max),
            map["max"].as_f64().unwrap() as f32
        );
    }
}

#[test]
fn a_default_model_that_would_only_have_helped_is_not_missed() {
    let scratch = scratch();
    let [metric, posed] =
        ["depth-anything-v2-metric", "da3"].map(|name| fixture(&format!("tiny/{name}")));
    let tool = |arguments: &[&str]| {
        scratch
            .run(&[&["tool", "--json"], arguments].concat())
            .json()
    };
    assert!(tool(&["depth", "wide.png", "--depth-model", &metric])["intrinsics"].is_null());
    let views = tool(&["camera", "wide.png", "tall.png", "--camera-model", &posed]);
    assert_eq!(views["metric"], false);
}

#[test]
fn every_tool_takes_one_pixel_and_fifty_million() {
    let scratch = scratch();
    for (name, (width, height)) in [("dot.bmp", (1, 1)), ("huge.bmp", (8660, 5774))] {
        let pixels = (0..3 * width * height)
            .map(|at| (at / 4099) as u8)
            .collect();
        RgbImage::from_raw(width, height, pixels)
            .unwrap()
            .save(scratch.path(name))
            .unwrap();
        let whole = format!("0,0,{width},{height}");
        let tools: [&[&str]; 5] = [
            &["ground", name, "--query", "cat", "--threshold", "0.4"],
            &["segment", name, "--box", &whole],
            &["ocr", name],
            &["depth", name],
            &["zoom", name, "--box", "0,0,1,1", "--out", "seen"],
        ];
        for arguments in tools {
            let result = run(&scratch, arguments).json();
            assert_eq!(
                result["image"],
                json!({"path": name, "width": width, "height": height})
            );
        }
        let views = run(&scratch, &["camera", name, name]).json();
        assert_eq!(views["views"][1]["image"]["width"], width);
    }
}

#[test]
fn wrong_usage_names_the_value_and_the_remedy() {
    let scratch = scratch();
    let clip = fixture("clip.mp4");
    let cases: [(&[&str], &[&str]); 10] = [
        (
            &["segment", "wide.png", "--box", "10,10,10,40"],
            &["wide.png", "[10, 10, 10, 40]", "is empty"],
        ),
        (
            &["zoom", "wide.png", "--box", "90,10,20,40", "--out", "o"],
            &["[90, 10, 20, 40]", "top left corner first"],
        ),
        (
            &["segment", "wide.png", "--box", "200,300,400,500"],
            &["outside", "150 x 67"],
        ),
        (
            &["segment", "wide.png", "--point", "151,3"],
            &["outside", "150 x 67"],
        ),
        (&["camera", "wide.png"], &["two or more views", "use depth"]),
        (&["ground", "wide.png"], &["--query"]),
        (&["ground", "wide.png", "--query", " "], &["query is empty"]),
        (
            &["ground", "wide.png", "--query", "cat", "--tiles", "99"],
            &["99", "8"],
        ),
        (
            &["depth", "wide.png", "--query", "cat"],
            &["--query is for ground"],
        ),
        (&["depth", &clip], &["not a picture", "vlrig frames"]),
    ];
    for (arguments, words) in cases {
        run(&scratch, arguments).fails_with(2, words);
    }
    let wrong = ["depth", "wide.png", "--depth-model", &fixture("tiny/sam")];
    run(&scratch, &wrong).fails_with(1, &["tiny/sam"]);

    fs::copy(scratch.path("wide.png"), scratch.path("zoom.png")).unwrap();
    run(
        &scratch,
        &["zoom", "zoom.png", "--box", "0,0,9,9", "--out", "."],
    )
    .fails_with(2, &["would replace"]);
    assert_eq!(picture(&scratch, &json!("zoom.png")).width(), 150);
}

#[test]
fn doctor_tries_each_named_perception_model() {
    let scratch = Scratch::new();
    let doctor = |flags: &[&str]| {
        let mut command = scratch.with_tiny_models(&["doctor", "--json"], &[], flags);
        Run::of(with_tiny_perception(&mut command))
    };
    let healthy = doctor(&[]).json();
    for tool in ["ground", "segment", "ocr", "depth", "camera"] {
        let mut checks = healthy["checks"].as_array().unwrap().iter();
        assert!(checks.any(|check| check["name"] == tool), "{healthy}");
    }
    scratch.copy_model("sam", "sam");
    scratch.write("sam/model.safetensors", "cut short");
    doctor(&["--segmenter", "sam"]).fails_with(1, &["broken: segment\n"]);
}

#[test]
fn pulled_perception_models_serve_from_the_carried_folder() {
    let scratch = scratch();
    let mut pull = scratch.with_tiny_models(&["pull", "--json", "--out", "carried"], &[], &[]);
    let pulled = Run::of(with_tiny_perception(&mut pull)).json();
    assert_eq!(pulled["models"].as_array().unwrap().len(), 9);
    let ground = ["ground", "wide.png", "--query", "cat", "--no-cache"];
    let carried = scratch.run(
        &[
            &["tool", "--json", "--config", "carried/models.toml"],
            &ground[..],
        ]
        .concat(),
    );
    assert_eq!(
        carried.json()["objects"],
        run(&scratch, &ground).json()["objects"]
    );
}
