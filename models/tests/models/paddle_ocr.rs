//! PaddleOCR-VL as a reader of text. `parity` compares it with transformers as it does every family.

use serde::Deserialize;
use vlrig_media::RgbImage;
use vlrig_models::{Engine, Image, Part, PixelBox, Request, Role};

use crate::gpu::emulated_engine;
use crate::support::{fixture, image, model, tiny, tiny_model};

#[derive(Deserialize)]
struct Reference {
    max_tokens: usize,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    parts: (Picture, serde::de::IgnoredAny),
    text: String,
}

#[derive(Deserialize)]
struct Picture {
    file: String,
    crop: Option<PixelBox>,
}

fn asking(image: Image, max_tokens: usize) -> Request {
    let parts = vec![Part::Image(image), Part::Text("OCR:".into())];
    Request::new(parts, max_tokens)
}

#[test]
fn the_text_matches_transformers_with_its_penalty_and_its_markup() {
    let file = std::fs::read(fixture("references/tiny-paddleocr-vl-ocr.json")).unwrap();
    let Reference { max_tokens, cases } = serde_json::from_slice(&file).unwrap();
    let mut settings = tiny();
    settings.set_model(Role::OcrModel, model("tiny/paddleocr-vl"));
    let engine = Engine::new(settings).unwrap();
    let bare = engine.with_model(&model("tiny/paddleocr-vl"));
    let mut changed_by_the_penalty = 0;
    for Case { parts, text } in &cases {
        let Picture { file, crop } = &parts.0;
        let whole = image(&engine, file, 0);
        let picture = crop.map_or(whole.clone(), |bounds| whole.crop(bounds).unwrap());
        let writing = engine.ocr(&picture, max_tokens).unwrap();
        assert_eq!((writing.text.trim(), writing.truncated), (&**text, true));
        assert!(text.contains("<fcel>") && text.contains("<nl>"));
        let plain = bare.generate(&asking(picture, max_tokens)).unwrap();
        changed_by_the_penalty += usize::from(plain.text != writing.text);
    }
    assert!(changed_by_the_penalty > 0 && cases[0].text != cases[1].text);
}

/// A GPU sends pictures of one size through the tower together, and a CPU one by one.
#[test]
fn pictures_batched_on_an_emulated_gpu_read_as_they_do_on_the_cpu() {
    let scores = |engine: &Engine, lefts: [f32; 2]| {
        let whole = image(engine, "pictures/wide.png", 0);
        let half = |left: f32| whole.crop([left, 0.0, left + 70.0, 42.0].into()).unwrap();
        let mut request = asking(half(lefts[1]), 1);
        request.parts.insert(0, Part::Image(half(lefts[0])));
        request.sampling.top_logprobs = 20;
        engine.generate(&request).unwrap().top_logprobs.remove(0)
    };
    let cpu = Engine::new(tiny_model("paddleocr-vl")).unwrap();
    let expected = scores(&cpu, [0.0, 75.0]);
    let gap = |got: Vec<(u32, f32)>| {
        let gaps = expected[..5].iter().map(|(token, logprob)| {
            let same = got.iter().find(|(id, _)| id == token);
            same.map_or(f32::INFINITY, |(_, ours)| (ours - logprob).abs())
        });
        gaps.fold(0.0, f32::max)
    };
    let (gpu, _) = emulated_engine(tiny_model("paddleocr-vl"), |_, _| {});
    let (alike, unlike) = (
        gap(scores(&gpu, [0.0, 75.0])),
        gap(scores(&cpu, [0.0, 0.0])),
    );
    assert!(alike < 0.15 && unlike > 0.15, "{alike} and {unlike}");
}

/// transformers refuses the last two.
#[test]
fn a_dot_or_a_hairline_takes_a_bounded_number_of_tokens() {
    let engine = Engine::new(tiny_model("paddleocr-vl")).unwrap();
    let tokens = [(1, 1), (100_000, 1), (1, 100_000)].map(|(width, height)| {
        let picture = Image::from_pixels(RgbImage::new(width, height));
        engine
            .generate(&asking(picture, 1))
            .unwrap()
            .usage
            .visual_tokens
    });
    assert_eq!(tokens, [9, 202, 202]);
}
