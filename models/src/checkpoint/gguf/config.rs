//! transformers' config and processor files, from GGUF's metadata. What that does not record is as
//! in the family's published models.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Family, Gguf, count};
use crate::checkpoint::CONFIG;

/// Any of these that the vocabulary has ends a reply, as in llama.cpp.
const STOPS: [&str; 6] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<end_of_utterance>",
    "<end_of_turn>",
    "<turn|>",
    "<eos>",
];
const QWEN_MARKERS: [(&str, &str); 4] = [
    ("image_token_id", "<|image_pad|>"),
    ("video_token_id", "<|video_pad|>"),
    ("vision_start_token_id", "<|vision_start|>"),
    ("vision_end_token_id", "<|vision_end|>"),
];

fn merged(mut fields: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut fields, more) {
        fields.extend(more);
    }
    fields
}

impl Gguf {
    /// The config's key for each token that marks a picture.
    pub(super) fn markers(&self) -> &'static [(&'static str, &'static str)] {
        match self.family {
            Family::Idefics3 => &[("image_token_id", "<image>")],
            Family::Qwen25 | Family::Qwen3 | Family::Qwen35 => &QWEN_MARKERS,
            Family::Gemma3 => &[
                ("boi_token_index", "<start_of_image>"),
                ("eoi_token_index", "<end_of_image>"),
                ("image_token_index", "<image_soft_token>"),
            ],
            Family::Gemma4 => &[
                ("boi_token_id", "<|image>"),
                ("eoi_token_id", "<image|>"),
                ("image_token_id", "<|image|>"),
            ],
            Family::PaddleOcr => &[("image_token_id", "<|IMAGE_PLACEHOLDER|>")],
        }
    }

    /// Without those for speculative decoding.
    pub(super) fn layers(&self) -> usize {
        count(self.decoder("block_count"))
            .saturating_sub(count(self.decoder("nextn_predict_layers")))
    }

    pub(super) fn deepstack_layers(&self) -> Vec<usize> {
        let is_tapped = |at: &usize| {
            self.shape(&format!("v.deepstack.{at}.fc1.weight"))
                .is_some()
        };
        (0..count(self.vision("block_count")).min(256))
            .filter(is_tapped)
            .collect()
    }

    pub(super) fn transformers_files(
        &self,
        model_type: &str,
    ) -> Result<BTreeMap<&'static str, String>, String> {
        let tokens = self.tokens()?;
        let id = |token: &str| tokens.iter().position(|known| *known == token);
        let mut config = json!({
            "model_type": model_type,
            "tie_word_embeddings": self.shape("output.weight").is_none(),
            "text_config": merged(self.text_config(), self.own_text_config()),
            "vision_config": self.vision_config(),
            "scale_factor": self.vision("projector.scale_factor"),
        });
        for (key, token) in self.markers() {
            config[key] = id(token).into();
        }
        if self.family == Family::Gemma3 {
            let pooled = self.vision("projector.scale_factor").as_u64().unwrap_or(4) as usize;
            let token = count(self.vision("patch_size"))
                .saturating_mul(pooled)
                .max(1);
            config["mm_tokens_per_image"] =
                (count(self.vision("image_size")) / token).pow(2).into();
        }
        let special = |role| {
            Some(
                self.field(&format!("tokenizer.ggml.{role}_token_id"))
                    .as_u64()? as usize,
            )
        };
        let named = |role| special(role).and_then(|at| tokens.get(at));
        let stops = (["eos", "eot"].into_iter().filter_map(special))
            .chain(STOPS.into_iter().filter_map(id));
        let (images, videos) = self.processor_configs();
        let files = [
            (CONFIG, config),
            (
                "generation_config.json",
                json!({"eos_token_id": Vec::from_iter(stops)}),
            ),
            (
                "processor_config.json",
                json!({"image_processor": images, "video_processor": videos}),
            ),
            (
                "tokenizer_config.json",
                json!({
                    "bos_token": named("bos"), "eos_token": named("eos"), "pad_token": named("padding"),
                    "cls_token": tokens.iter().find(|it| **it == "<|begin_of_sentence|>"),
                    "unk_token": named("unknown"), "chat_template": self.field("tokenizer.chat_template"),
                }),
            ),
        ];
        Ok(files
            .map(|(name, values)| (name, values.to_string()))
            .into())
    }

    /// A size that may be given for each layer, in the layer `at`.
    fn in_layer(&self, key: &str, at: usize) -> &Value {
        let value = self.decoder(key);
        value.as_array().map_or(value, |_| &value[at])
    }

    fn text_config(&self) -> Value {
        let field = |key| self.decoder(key);
        let sections = field("rope.dimension_sections").as_array();
        let rope_type = field("rope.scaling.type")
            .as_str()
            .filter(|it| *it != "none");
        json!({
            "vocab_size": self.shape("token_embd.weight").map(|shape| shape[0]),
            "num_hidden_layers": self.layers(),
            "hidden_size": field("embedding_length"),
            "intermediate_size": self.in_layer("feed_forward_length", 0),
            "num_attention_heads": field("attention.head_count"),
            "num_key_value_heads": self.in_layer("attention.head_count_kv", 0),
            "head_dim": field("attention.key_length"),
            "rms_norm_eps": field("attention.layer_norm_rms_epsilon"),
            "max_position_embeddings": field("context_length"),
            "rope_parameters": {
                "rope_theta": field("rope.freq_base"),
                "rope_type": rope_type.unwrap_or("default"),
                "factor": field("rope.scaling.factor"),
                "mrope_section": sections.and_then(|it| it.get(..3)),
            },
            "num_experts": field("expert_count"),
            "num_experts_per_tok": field("expert_used_count"),
            "moe_intermediate_size": field("expert_feed_forward_length"),
            "shared_expert_intermediate_size": field("expert_shared_feed_forward_length"),
            "sliding_window": field("attention.sliding_window"),
            "final_logit_softcapping": field("final_logit_softcapping"),
        })
    }

    fn own_text_config(&self) -> Value {
        let (field, size) = (|key| self.decoder(key), |key| count(self.decoder(key)));
        let last = self.layers().saturating_sub(1);
        let kinds = |other: &str, is_other: &dyn Fn(usize) -> bool| {
            let kind = |at| {
                if is_other(at) {
                    other
                } else {
                    "full_attention"
                }
            };
            json!(Vec::from_iter((0..self.layers().min(256)).map(kind)))
        };
        let local_theta = field("rope.freq_base_swa").as_f64().unwrap_or(10_000.0);
        let local = json!({"rope_type": "default", "rope_theta": local_theta});
        match self.family {
            Family::Qwen35 => json!({
                "layer_types": kinds("linear_attention", &|at| self.shape(&format!("blk.{at}.ssm_a")).is_some()),
                "partial_rotary_factor": size("rope.dimension_count") as f64 / size("attention.key_length") as f64,
                "linear_conv_kernel_dim": field("ssm.conv_kernel"),
                "linear_key_head_dim": field("ssm.state_size"),
                "linear_num_key_heads": field("ssm.group_count"),
                "linear_num_value_heads": field("ssm.time_step_rank"),
                "linear_value_head_dim": size("ssm.inner_size").checked_div(size("ssm.time_step_rank")),
            }),
            Family::Gemma3 => json!({
                // Only the 27B model, which llama.cpp too knows by its depth, has another.
                "query_pre_attn_scalar": match self.layers() {
                    62 => size("embedding_length") / size("attention.head_count").max(1),
                    _ => size("attention.key_length"),
                },
                "rope_parameters": {"sliding_attention": local, "full_attention": self.text_config()["rope_parameters"]},
            }),
            Family::Gemma4 => json!({
                "layer_types": kinds("sliding_attention", &|at| field("attention.sliding_window_pattern")[at] == true),
                "head_dim": field("attention.key_length_swa"),
                "global_head_dim": field("attention.key_length"),
                "num_global_key_value_heads": self.in_layer("attention.head_count_kv", last),
                "num_kv_shared_layers": field("attention.shared_kv_layers"),
                "attention_k_eq_v": (0..self.layers().min(256)).any(|at| {
                    let has = |name| self.shape(&format!("blk.{at}.attn_{name}.weight")).is_some();
                    has("k") && !has("v")
                }),
                "use_double_wide_mlp": self.in_layer("feed_forward_length", 0) != self.in_layer("feed_forward_length", last),
                "hidden_size_per_layer_input": size("embedding_length_per_layer_input"),
                "vocab_size_per_layer_input": self.shape("per_layer_token_embd.weight").map(|shape| shape[0]),
                // The small models, which have per-layer embeddings, are causal over pictures.
                "use_bidirectional_attention": (size("embedding_length_per_layer_input") == 0).then_some("vision"),
                "enable_moe_block": size("expert_count") > 0,
                "top_k_experts": field("expert_used_count"),
                "rope_parameters": {
                    "sliding_attention": local,
                    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": field("rope.freq_base")},
                },
            }),
            _ => json!({}),
        }
    }

    fn vision_config(&self) -> Value {
        let field = |key| self.vision(key);
        let (depth, heads) = (field("block_count"), field("attention.head_count"));
        let (width, patch) = (count(field("embedding_length")), count(field("patch_size")));
        // Early files have another size in their metadata, and the two matrices' names swapped.
        let inner = self
            .shape("v.blk.0.ffn_up.weight")
            .map(|it| it.iter().product::<usize>() / width.max(1));
        let positions = self
            .shape("v.position_embd.weight")
            .and_then(|it| it.iter().nth_back(1));
        let period = count(field("n_wa_pattern")).max(1);
        let shared = json!({
            "hidden_size": width, "intermediate_size": inner, "patch_size": patch,
            "depth": depth, "num_hidden_layers": depth, "num_heads": heads, "num_attention_heads": heads,
            "spatial_merge_size": field("spatial_merge_size"),
        });
        let own = match self.family {
            Family::Qwen25 => json!({
                "fullatt_block_indexes": Vec::from_iter((period - 1..count(depth).min(256)).step_by(period)),
                "window_size": field("window_size"), "tokens_per_second": 2,
            }),
            Family::Qwen3 | Family::Qwen35 => json!({
                "num_position_embeddings": positions, "deepstack_visual_indexes": self.deepstack_layers(),
            }),
            Family::Gemma4 => json!({
                "num_key_value_heads": heads, "position_embedding_size": positions,
                "head_dim": self.shape("v.blk.0.attn_q_norm.weight").map(|shape| shape[0]),
                "pooling_kernel_size": field("projector.scale_factor"),
                "use_clipped_linears": self.shape("v.blk.0.attn_q.input_max").is_some(),
                "standardize": self.shape("v.std_bias").is_some(),
            }),
            Family::PaddleOcr => json!({"image_size": positions.map(|it| it.isqrt() * patch)}),
            Family::Idefics3 | Family::Gemma3 => json!({"image_size": field("image_size")}),
        };
        merged(shared, own)
    }

    /// For pictures and for video.
    fn processor_configs(&self) -> (Value, Value) {
        let field = |key| self.vision(key);
        let levels = json!({"image_mean": field("image_mean"), "image_std": field("image_std")});
        let token = (2 * count(field("patch_size"))).pow(2);
        let tokens = |least: usize, most: usize| json!({"size": {"shortest_edge": least * token, "longest_edge": most * token}});
        let (images, videos) = match self.family {
            Family::Qwen25 => (tokens(4, 16_384), tokens(4, 16_384)),
            Family::Qwen3 | Family::Qwen35 => (tokens(64, 16_384), tokens(4, 24_576)),
            Family::Gemma3 | Family::Gemma4 => (json!({}), json!({})),
            Family::PaddleOcr => (
                json!({"min_pixels": field("image_min_pixels"), "max_pixels": field("image_max_pixels")}),
                json!({}),
            ),
            Family::Idefics3 => {
                let tile = count(field("image_size"));
                let whole = Some(count(field("preproc_image_size"))).filter(|it| *it > 0);
                let edge = |pixels| json!({"longest_edge": pixels});
                (
                    json!({"max_image_size": edge(tile), "size": edge(whole.unwrap_or(4 * tile))}),
                    json!({}),
                )
            }
        };
        (merged(levels.clone(), images), merged(levels, videos))
    }
}
