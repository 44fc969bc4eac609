//! The shapes of the models that the defaults, the presets and the guide name, so that memory can be planned on a
//! machine that has never downloaded them. Each has the fields that differ from its family's defaults.

use std::path::Path;

use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;

/// The shape of the Hub model `name`, unless a folder has that name.
pub fn shape(name: &str) -> Option<Checkpoint> {
    let config = config(name).filter(|_| !Path::new(name).is_dir())?;
    Some(Checkpoint::from_config(name, &config))
}

/// The published model that `config` is a fine-tune of, where its shape leaves no doubt. Whisper's
/// sizes with one vocabulary share a tokenizer, but each has its own heads for aligning words.
pub fn base_of(config: &Value) -> Option<String> {
    let number = |key: &str| {
        config[key]
            .as_u64()
            .filter(|_| config["model_type"] == "whisper")
    };
    let size = match (
        number("d_model")?,
        number("vocab_size")?,
        number("decoder_layers")?,
    ) {
        (384, ..) => "tiny",
        (512, ..) => "base",
        (768, ..) => "small",
        (1024, ..) => "medium",
        (1280, 51_865, _) => "large-v2",
        (1280, 51_866, 4) => "large-v3-turbo",
        (1280, 51_866, _) => "large-v3",
        _ => return None,
    };
    let english = if number("vocab_size")? == 51_864 {
        ".en"
    } else {
        ""
    };
    Some(format!("openai/whisper-{size}{english}"))
}

fn config(id: &str) -> Option<Value> {
    let small_tower = json!({
        "depth": 24, "hidden_size": 1024, "intermediate_size": 4096,
        "deepstack_visual_indexes": [5, 11, 17],
    });
    Some(match id {
        "Qwen/Qwen3-VL-8B-Instruct" => qwen([36, 4096, 12_288, 32], false, json!({})),
        "Qwen/Qwen3-VL-30B-A3B-Instruct" => json!({
            "model_type": "qwen3_vl_moe", "dtype": "bfloat16",
            "text_config": {
                "num_hidden_layers": 48, "hidden_size": 2048, "intermediate_size": 6144,
                "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 262_144,
                "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
            },
        }),
        "Qwen/Qwen3-VL-4B-Instruct" => qwen([36, 2560, 9728, 32], true, small_tower),
        "Qwen/Qwen3-VL-2B-Instruct" => qwen([28, 2048, 6144, 16], true, small_tower),
        "HuggingFaceTB/SmolVLM-256M-Instruct" => json!({
            "model_type": "idefics3", "dtype": "bfloat16", "scale_factor": 4,
            "text_config": {
                "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
                "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49_280,
                "max_position_embeddings": 8192,
            },
            "vision_config": {
                "hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16,
            },
        }),
        "PaddlePaddle/PaddleOCR-VL-1.5" => {
            json!({"model_type": "paddleocr_vl", "dtype": "bfloat16"})
        }
        "openai/clip-vit-base-patch32" => json!({"model_type": "clip"}),
        "google/siglip-base-patch16-224" => json!({"model_type": "siglip"}),
        "openai/whisper-large-v3" => whisper(32, 1280, 128),
        "openai/whisper-base" => whisper(6, 512, 80),
        "google/owlv2-base-patch16-ensemble" => {
            json!({"model_type": "owlv2", "vision_config": {"image_size": 960}})
        }
        "facebook/sam-vit-base" => json!({"model_type": "sam"}),
        "facebook/sam3" => json!({"model_type": "sam3"}),
        "depth-anything/Depth-Anything-V2-Small-hf" => json!({
            "model_type": "depth_anything",
            "backbone_config": {
                "hidden_size": 384, "num_attention_heads": 6, "image_size": 518,
                "out_indices": [3, 6, 9, 12],
            },
        }),
        "depth-anything/DA3-SMALL" => {
            json!({"model_name": "da3-small", "config": any_view("vits", 64, [48, 96, 192, 384])})
        }
        "depth-anything/DA3-BASE" => {
            json!({"model_name": "da3-base", "config": any_view("vitb", 128, [96, 192, 384, 768])})
        }
        "depth-anything/DA3METRIC-LARGE" => {
            json!({"model_name": "da3metric-large", "config": metric_depth()})
        }
        "depth-anything/DA3NESTED-GIANT-LARGE" => json!({
            "model_name": "da3nested-giant-large",
            "config": {
                "anyview": any_view("vitg", 256, [256, 512, 1024, 1024]),
                "metric": metric_depth(),
            },
        }),
        _ => return None,
    })
}

fn qwen([layers, hidden, inner, heads]: [usize; 4], tied: bool, vision: Value) -> Value {
    json!({
        "model_type": "qwen3_vl", "dtype": "bfloat16", "tie_word_embeddings": tied,
        "text_config": {
            "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner,
            "num_attention_heads": heads, "num_key_value_heads": 8,
            "max_position_embeddings": 262_144,
        },
        "vision_config": vision,
    })
}

fn whisper(layers: usize, d_model: usize, mel_bins: usize) -> Value {
    json!({
        "model_type": "whisper", "d_model": d_model, "num_mel_bins": mel_bins, "vocab_size": 51_866,
        "encoder_layers": layers, "encoder_attention_heads": d_model / 64, "encoder_ffn_dim": 4 * d_model,
        "decoder_layers": layers, "decoder_attention_heads": d_model / 64, "decoder_ffn_dim": 4 * d_model,
    })
}

/// Which layers a network of Depth Anything 3 taps has no bearing on its size.
const ANY_TAPS: [usize; 4] = [0, 1, 2, 3];

fn any_view(backbone: &str, features: usize, channels: [usize; 4]) -> Value {
    json!({
        "net": {"name": backbone, "out_layers": ANY_TAPS},
        "head": {"__object__": {"name": "DualDPT"}, "features": features, "out_channels": channels},
        "cam_dec": {},
    })
}

fn metric_depth() -> Value {
    json!({
        "net": {"name": "vitl", "out_layers": ANY_TAPS, "cat_token": false},
        "head": {"__object__": {"name": "DPT"}},
    })
}
