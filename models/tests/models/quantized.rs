//! Quantised checkpoints against the programs that made them, and `--quantize` against the original.
//!
//! `make_quantized.py` and `make_gguf.py` in `tests/fixtures` made the files and the expected values.

use vlrig_models::{Engine, Part, Quantize, Request, Settings};

use crate::parity::{Generations, read, reference};
use crate::support::{image, tiny_model};

const FORMATS: [&str; 10] = [
    "fp8-channel",
    "fp8-block",
    "fp8-experts",
    "int8-channel",
    "compressed-awq",
    "compressed-gptq",
    "compressed-8bit",
    "awq",
    "gptq",
    "gptq-3bit",
];
const GGUF_FAMILIES: [&str; 9] = [
    "qwen2.5-vl",
    "qwen3-vl",
    "qwen3-vl-moe",
    "qwen3.5",
    "qwen3.5-moe",
    "gemma3",
    "gemma4",
    "gemma4-moe",
    "paddleocr-vl",
];
/// With zero points, a group's offset is rounded to f16.
const WIDENED: f32 = 5e-3;
/// llama.cpp looks GELU up in a table of f16, and uses its tanh form in Qwen's mergers.
const LLAMA_CPP: f32 = 2e-2;

fn all_differences(prefix: &str, names: &[&str], tolerance: f32) -> Vec<String> {
    let of = |name| {
        let expected: Generations = reference(&format!("{prefix}-{name}"));
        [false, true]
            .map(|reference_kernels| expected.differences_over(tolerance, reference_kernels))
    };
    names.iter().flat_map(of).flatten().collect()
}

#[test]
fn each_format_matches_transformers_on_the_widened_weights() {
    assert_eq!(all_differences("quantized", &FORMATS, WIDENED), [""; 0]);
}

#[test]
fn each_family_in_gguf_matches_llama_cpp() {
    assert_eq!(all_differences("gguf", &GGUF_FAMILIES, LLAMA_CPP), [""; 0]);
}

#[test]
#[ignore = "set VLRIG_REFERENCES to the folder that make_quantized.py --real wrote"]
fn each_format_of_the_published_smolvlm_matches_transformers() {
    let files = std::fs::read_dir(std::env::var("VLRIG_REFERENCES").unwrap()).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let files =
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "json")));
    assert!(!files.is_empty());
    for file in files {
        assert_eq!(
            read::<Generations>(&file).differences_over(WIDENED, false),
            [""; 0]
        );
    }
}

#[test]
fn quantised_weights_run_on_an_emulated_gpu_and_in_its_graphs() {
    for name in [
        "quantized-gptq",
        "quantized-fp8-experts",
        "gguf-qwen3-vl",
        "gguf-qwen3.5",
    ] {
        reference::<Generations>(name).assert_match_on_an_emulated_gpu();
    }
}

/// The probabilities of the likeliest first tokens, by id.
fn first_token(settings: Settings) -> Vec<(u32, f32)> {
    let engine = Engine::new(settings).unwrap();
    let picture = Part::Image(image(&engine, "pictures/wide.png", 0));
    let mut request = Request::new(vec![picture, Part::Text("What?".into())], 1);
    request.sampling.top_logprobs = 20;
    engine.generate(&request).unwrap().top_logprobs.remove(0)
}

#[test]
fn quantising_on_load_moves_results_by_its_bits_and_shares_no_cached_reply() {
    for name in ["smolvlm", "qwen3-vl-published", "qwen3.5-moe", "gemma4"] {
        let cache = tempfile::tempdir().unwrap();
        let [exact, int8, int4] =
            [Quantize::None, Quantize::Int8, Quantize::Int4].map(|quantize| {
                let mut settings = tiny_model(name);
                (settings.protocol.quantize, settings.cache_dir) =
                    (quantize, Some(cache.path().into()));
                first_token(settings)
            });
        let gap = |other: &[(u32, f32)]| {
            let of = |(id, logprob): &(u32, f32)| {
                (other.iter().find(|it| it.0 == *id)).map_or(1.0, |it| (it.1 - logprob).abs())
            };
            exact[..5].iter().map(of).sum::<f32>() / 5.0
        };
        let (int8, int4) = (gap(&int8), gap(&int4));
        println!("{name}: {int8} and {int4}");
        assert!(
            0.0 < int8 && int8 < 0.1 && 2.0 * int8 < int4,
            "{name}: {int8} and {int4}"
        );
    }
}
