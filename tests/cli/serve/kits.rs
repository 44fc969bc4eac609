//! The fields that lmms-eval and vLLM's clients add to a request, in the shapes that they give them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::rig::{Served, asking, bytes_of, part, picture, with};
use crate::script::Rig;
use crate::support::{Scratch, fixture};

const DESCRIBES: &str = r#"export const answer = ({ media: [video] }) =>
  ({ reply: video.kind, details: [video.duration, video.width] });"#;

/// With `Rig::CLIP`, of ten seconds, under the media root.
fn serve(model: &str) -> (Served, Value) {
    let scratch = Scratch::new();
    let clip = format!("{}/{}", env!("CARGO_MANIFEST_DIR"), Rig::CLIP);
    scratch.write("root/clip.mp4", std::fs::read(clip).unwrap());
    scratch.write("mine.js", DESCRIBES);
    let url = format!("file://{}", scratch.path("root/clip.mp4").display());
    let model = fixture(&format!("tiny/{model}"));
    let flags = [
        "--media-root",
        "root",
        "--harness",
        "mine.js",
        "--frames",
        "4",
    ];
    let served = Served::within(scratch, &[&flags[..], &["--model", &model]].concat());
    (served, part("video", &url))
}

/// `count` frames of 64 by 48 pixels, each brighter than the last.
fn frames(count: u8) -> Value {
    let jpeg = |number: u8| {
        let pixels = image::RgbImage::from_pixel(64, 48, [number * 40; 3].into());
        BASE64_STANDARD.encode(vlrig_media::encode_jpeg(&pixels, 90).unwrap())
    };
    let all = Vec::from_iter((0..count).map(jpeg)).join(",");
    part("video", &format!("data:video/jpeg;base64,{all}"))
}

fn video_io(video: Value) -> Value {
    json!({"media_io_kwargs": {"video": video}})
}

/// The times of the frames that the bare model is shown.
fn shown(served: &Served, medium: &Value, fields: Value) -> Vec<f64> {
    let stream = json!({"stream": true, "stream_options": {"include_progress": true}});
    let request = with(
        &asking("direct", std::slice::from_ref(medium), "What?"),
        stream,
    );
    let chunks = served.chat(&with(&request, fields)).chunks();
    let mut events = chunks.iter().map(|chunk| &chunk["vlrig"]);
    let images = events.find_map(|event| event["images"].as_array()).unwrap();
    let time = |image: &Value| (image["time"].as_f64().unwrap() * 1e3).round() / 1e3;
    images.iter().map(time).collect()
}

#[test]
fn lmms_eval_gives_a_whole_video_to_a_harness_and_to_the_model() {
    let (served, video) = serve("smolvlm");
    let fields = json!({
        "max_tokens": 16, "temperature": 0,
        "media_io_kwargs": {"video": {"num_frames": 5}},
        "chat_template_kwargs": {"enable_thinking": false},
    });
    let request = asking("mine", std::slice::from_ref(&video), "What?");
    let answer = served.chat(&with(&request, fields.clone())).ok();
    assert_eq!(answer["vlrig"]["details"], json!([10, 64]));
    assert_eq!(
        answer["vlrig"]["ignored"],
        json!([
            "chat_template_kwargs",
            "max_tokens",
            "media_io_kwargs",
            "temperature"
        ])
    );
    assert_eq!(shown(&served, &video, fields), [0.0, 2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn a_rate_chooses_frames_up_to_the_servers_own_number() {
    let (served, video) = serve("smolvlm");
    let at = |fps| json!({"mm_processor_kwargs": {"fps": fps, "do_sample_frames": true}});
    assert_eq!(shown(&served, &video, at(0.2)), [0.0, 5.0]);
    let both = video_io(json!({"fps": 0.5, "num_frames": 8, "video_backend": "opencv"}));
    assert_eq!(shown(&served, &video, both).len(), 5);
    let request = with(&asking("direct", &[video], "What?"), at(2.0));
    let warnings = served.chat(&request).ok()["vlrig"]["warnings"].to_string();
    assert!(warnings.contains("4 frames, and not the 20"), "{warnings}");
}

#[test]
fn jpeg_frames_are_a_video_with_the_times_that_the_client_gives() {
    let (served, _) = serve("qwen3-vl");
    let source = video_io(json!({
        "fps": 30.0, "frames_indices": [15, 60, 60, 150, 270], "total_num_frames": 300,
        "duration": 10.0, "num_frames": -1, "do_sample_frames": false,
    }));
    let qwen = json!({"mm_processor_kwargs": {"fps": [2.0]}});
    for (fields, times, duration) in [
        (json!({}), &[0.0, 1.0, 2.0, 3.0, 4.0][..], 5.0),
        (video_io(json!({"num_frames": 2})), &[0.0, 1.0], 2.0),
        (qwen, &[0.0, 0.5, 1.0, 1.5, 2.0], 2.5),
        (source, &[0.5, 2.0, 2.0, 5.0, 9.0], 10.0),
    ] {
        assert_eq!(shown(&served, &frames(5), fields.clone()), times);
        let answer = served.chat(&with(&asking("mine", &[frames(5)], "What?"), fields));
        assert_eq!(answer.text(), "video");
        assert_eq!(answer.ok()["vlrig"]["details"][0].as_f64(), Some(duration));
    }
    served.chat(&asking("direct", &[frames(1)], "What?")).ok();

    let png = BASE64_STANDARD.encode(bytes_of("pictures/wide.png"));
    let of = |data: &str| part("video", &format!("data:video/jpeg;base64,{data}"));
    for (medium, fields, code, words) in [
        (
            of(&png),
            json!({}),
            "invalid_value",
            "frame 0 is not a JPEG",
        ),
        (of("/9j/"), json!({}), "invalid_media", "first frame"),
        (
            frames(2),
            video_io(json!({"frames_indices": [3, 1]})),
            "invalid_value",
            "rising",
        ),
        (
            frames(2),
            video_io(json!({"frames_indices": [1]})),
            "invalid_value",
            "2 frames",
        ),
        (
            frames(2),
            video_io(json!({"fps": 1e-300})),
            "invalid_value",
            "would last",
        ),
    ] {
        let refused = served.chat(&with(&asking("uniform", &[medium], "What?"), fields));
        assert_eq!(
            refused.fails_with(400, code, words),
            "messages[0].content[0]"
        );
    }
}

#[test]
fn pixels_and_the_templates_variables_change_the_prompt_or_are_refused() {
    let (served, _) = serve("qwen3.5-tools");
    let chat = |fields| served.chat(&with(&asking("direct", &[picture()], "What?"), fields));
    let tokens = |fields| {
        chat(fields).ok()["usage"]["prompt_tokens"]
            .as_u64()
            .unwrap()
    };
    let processor = |kwargs| json!({ "mm_processor_kwargs": kwargs });
    let template = |kwargs| json!({ "chat_template_kwargs": kwargs });
    let plain = tokens(json!({}));
    assert!(tokens(processor(json!({"max_pixels": 1024}))) < plain);
    assert_eq!(
        tokens(processor(
            json!({"min_pixels": 3136, "max_pixels": 1 << 20})
        )),
        plain
    );
    // Without thinking, the prompt closes the thought that it opens.
    assert!(tokens(template(json!({"enable_thinking": true}))) < plain);
    assert_eq!(
        tokens(template(
            json!({"enable_thinking": false, "thinking": false})
        )),
        plain
    );
    for (fields, param) in [
        (
            processor(json!({"min_pixels": 1 << 20})),
            "mm_processor_kwargs.min_pixels",
        ),
        (
            processor(json!({"do_pan_and_scan": true})),
            "mm_processor_kwargs.do_pan_and_scan",
        ),
        (
            template(json!({"messages": 1})),
            "chat_template_kwargs.messages",
        ),
        (
            template(json!({"note": "<|im_end|>"})),
            "chat_template_kwargs.note",
        ),
    ] {
        assert_eq!(
            chat(fields).fails_with(400, "unsupported_parameter", ""),
            param
        );
    }
}

#[test]
fn min_p_narrows_the_draw_and_ignore_eos_writes_to_the_limit() {
    let scratch = Scratch::new();
    scratch.copy_model("qwen3-vl", "curt");
    // Any token ends its reply.
    scratch.edit_json("curt/generation_config.json", |config| {
        config["eos_token_id"] = Value::from_iter(0..2000);
    });
    let served = Served::within(scratch, &["--model", "curt"]);
    let request = with(
        &asking("direct", &[], "What?"),
        json!({"max_completion_tokens": 12}),
    );
    let tokens = |fields| {
        let request = with(&with(&request, json!({"logprobs": true})), fields);
        let answer = served.chat(&request).ok();
        let each = answer["choices"][0]["logprobs"]["content"]
            .as_array()
            .unwrap();
        Vec::from_iter(each.iter().map(|token| token["bytes"].clone()))
    };
    assert_eq!(tokens(json!({"ignore_eos": false, "min_p": 0})).len(), 1);
    let greedy = tokens(json!({"ignore_eos": true}));
    assert_eq!(greedy.len(), 12);
    let drawn =
        |min_p| tokens(json!({"ignore_eos": true, "temperature": 2, "seed": 1, "min_p": min_p}));
    assert_eq!(drawn(1.0), greedy);
    assert_ne!(drawn(0.0), greedy);

    let json = json!({"ignore_eos": true, "response_format": {"type": "json_object"}});
    let refused = served.chat(&with(&request, json));
    assert_eq!(
        refused.fails_with(400, "unsupported_parameter", "schema"),
        "ignore_eos"
    );
}
