//! Gemma's decoders: sliding layers with a global one after every few, and norms on both sides
//! of each branch.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::decoder::{
    AttentionSpec, DecoderConfig, DecoderSpec, ExpertsSpec, LayerType, MixerSpec, PerLayerSpec,
    is_full,
};
use crate::nn::rope::{Rope, RopeParameters};
use crate::types::{Error, Result};

const SLIDING: usize = 0;
const GLOBAL: usize = 1;

/// `config.json` over the defaults that both generations share and the generation's own.
pub fn config<T: serde::de::DeserializeOwned>(checkpoint: &Checkpoint, own: &[Value]) -> Result<T> {
    let mut config: Value = checkpoint.json(CONFIG)?;
    // Gemma has its own name for the activation, and ignores the usual one.
    if let Some(text) = config.get_mut("text_config").and_then(Value::as_object_mut) {
        let activation = text.remove("hidden_activation").unwrap_or_default();
        text.insert("hidden_act".into(), activation);
    }
    let shared = json!({
        "tie_word_embeddings": true,
        "text_config": {
            "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
            "num_key_value_heads": 4, "head_dim": 256, "hidden_act": "gelu_pytorch_tanh",
            "max_position_embeddings": 131_072, "rms_norm_eps": 1e-6, "pad_token_id": 0,
            "sliding_window_pattern": 6,
        },
    });
    checkpoint.settings(CONFIG, config, &[own, &[shared]].concat())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RopeByLayer {
    sliding_attention: Option<RopeParameters>,
    full_attention: Option<RopeParameters>,
}

#[derive(Deserialize)]
struct Shared {
    #[serde(flatten)]
    common: DecoderConfig,
    sliding_window: NonZeroUsize,
    layer_types: Option<Vec<LayerType>>,
    sliding_window_pattern: usize,
    #[serde(default)]
    rope_parameters: RopeByLayer,
    final_logit_softcapping: Option<f64>,
    pad_token_id: u32,
}

impl Shared {
    fn kind(&self, layer: usize) -> usize {
        if is_full(
            self.layer_types.as_deref(),
            self.sliding_window_pattern,
            layer,
        ) {
            GLOBAL
        } else {
            SLIDING
        }
    }

    fn decoder(
        &self,
        [sliding, global]: [AttentionSpec; 2],
        mixer: impl Fn(usize) -> MixerSpec,
    ) -> DecoderSpec {
        let sliding = AttentionSpec {
            window: Some(self.sliding_window.get()),
            ..sliding
        };
        DecoderSpec {
            norms_after_branches: true,
            scaled_embeddings: true,
            logit_cap: self.final_logit_softcapping,
            pad_token_id: self.pad_token_id,
            ..self.common.decoder(
                [sliding, global]
                    .map(|attention| AttentionSpec {
                        qk_norm: true,
                        ..attention
                    })
                    .into(),
                mixer,
            )
        }
    }
}

#[derive(Deserialize)]
pub struct Gemma3Text {
    #[serde(flatten)]
    shared: Shared,
    query_pre_attn_scalar: f32,
    rope_scaling: Option<RopeParameters>,
    rope_theta: f32,
    rope_local_base_freq: f32,
}

impl Gemma3Text {
    pub fn defaults() -> Value {
        json!({"text_config": {
            "vocab_size": 262_208, "num_hidden_layers": 26, "sliding_window": 4096,
            "query_pre_attn_scalar": 256, "rope_theta": 1_000_000, "rope_local_base_freq": 10_000,
        }})
    }

    pub fn spec(&self) -> Result<DecoderSpec> {
        let Shared {
            common,
            rope_parameters: rope,
            ..
        } = &self.shared;
        let attention = |rope: Option<RopeParameters>, theta| {
            let mut attention = common.attention(Rope::new(
                &rope.unwrap_or_default().or_theta(theta),
                common.heads().dim,
            )?);
            attention.heads.scale = self.query_pre_attn_scalar.sqrt().recip();
            Ok::<_, Error>(AttentionSpec {
                bidirectional_images: true,
                ..attention
            })
        };
        let attentions = [
            attention(rope.sliding_attention.clone(), self.rope_local_base_freq)?,
            attention(
                rope.full_attention.clone().or(self.rope_scaling.clone()),
                self.rope_theta,
            )?,
        ];
        // transformers never applies the soft cap in Gemma 3's multimodal class.
        Ok(DecoderSpec {
            norms_add_one: true,
            logit_cap: None,
            ..self.shared.decoder(attentions, |layer| {
                MixerSpec::Attention(self.shared.kind(layer))
            })
        })
    }
}

#[derive(Deserialize)]
pub struct Gemma4Text {
    #[serde(flatten)]
    shared: Shared,
    /// Published configs size the global layers with these two, and newer saves with the next.
    global_head_dim: usize,
    num_global_key_value_heads: Option<usize>,
    per_layer_config: Option<HashMap<String, LayerOverrides>>,
    use_bidirectional_attention: Option<String>,
    vocab_size_per_layer_input: usize,
    hidden_size_per_layer_input: usize,
    num_kv_shared_layers: usize,
    attention_k_eq_v: bool,
    use_double_wide_mlp: bool,
    enable_moe_block: bool,
    num_experts: Option<u16>,
    top_k_experts: Option<u8>,
    moe_intermediate_size: Option<usize>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct LayerOverrides {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

impl Gemma4Text {
    pub fn defaults() -> Value {
        json!({"text_config": {
            "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512,
            "global_head_dim": 512, "vocab_size_per_layer_input": 262_144,
            "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0,
            "attention_k_eq_v": false, "use_double_wide_mlp": false, "enable_moe_block": false,
            "rope_parameters": {
                "sliding_attention": {"rope_theta": 10_000},
                "full_attention": {"rope_type": "proportional", "rope_theta": 1_000_000},
            },
        }})
    }

    fn global_overrides(&self) -> LayerOverrides {
        let Some(by_layer) = &self.per_layer_config else {
            let num_key_value_heads = self
                .num_global_key_value_heads
                .filter(|_| self.attention_k_eq_v);
            return LayerOverrides {
                head_dim: Some(self.global_head_dim),
                num_key_value_heads,
            };
        };
        let last = by_layer.iter().find(|(layer, _)| {
            layer.parse().ok() == self.shared.common.num_hidden_layers.checked_sub(1)
        });
        last.map(|(_, overrides)| *overrides).unwrap_or_default()
    }

    pub fn spec(&self, checkpoint: &Checkpoint) -> Result<DecoderSpec> {
        if self.use_bidirectional_attention.as_deref() == Some("all") {
            return Err(checkpoint.error("encoder variants of Gemma 4 are not supported; choose one that generates text, such as E4B"));
        }
        let Shared {
            common,
            rope_parameters: rope,
            ..
        } = &self.shared;
        let attention = |rope: RopeParameters, overrides: LayerOverrides| {
            let mut heads = common.heads();
            heads.dim = overrides.head_dim.unwrap_or(heads.dim);
            heads.key_value = overrides.num_key_value_heads.unwrap_or(heads.key_value);
            heads.scale = 1.0;
            Ok::<_, Error>(AttentionSpec {
                heads,
                value_norm: true,
                ..common.attention(Rope::new(&rope, heads.dim)?)
            })
        };
        let sliding = AttentionSpec {
            bidirectional_images: self.use_bidirectional_attention.is_some(),
            ..attention(
                rope.sliding_attention.clone().unwrap_or_default(),
                LayerOverrides::default(),
            )?
        };
        let global = AttentionSpec {
            values_from_keys: self.attention_k_eq_v,
            ..attention(
                rope.full_attention.clone().unwrap_or_default(),
                self.global_overrides(),
            )?
        };

        let layers = usize::from(common.num_hidden_layers);
        let first_shared = layers.saturating_sub(self.num_kv_shared_layers);
        let mut spec = self.shared.decoder([sliding, global], |layer| {
            // The last layer is global whatever the list says.
            let kind = if layer + 1 == layers {
                GLOBAL
            } else {
                self.shared.kind(layer)
            };
            if layer < first_shared {
                MixerSpec::Attention(kind)
            } else {
                MixerSpec::SharedAttention(kind)
            }
        });
        if self.use_double_wide_mlp {
            spec.layers[first_shared..]
                .iter_mut()
                .for_each(|layer| layer.intermediate_size *= 2);
        }
        for layer in spec.layers.iter_mut().filter(|_| self.enable_moe_block) {
            layer.experts = Some(ExpertsSpec {
                count: self.num_experts.unwrap_or(0).into(),
                top_k: self.top_k_experts.unwrap_or(0).into(),
                intermediate_size: self.moe_intermediate_size.unwrap_or(0),
            });
        }
        let per_layer = PerLayerSpec {
            vocab_size: self.vocab_size_per_layer_input,
            hidden_size: self.hidden_size_per_layer_input,
        };
        Ok(DecoderSpec {
            layer_scalars: true,
            per_layer_inputs: (per_layer.hidden_size > 0).then_some(per_layer),
            ..spec
        })
    }
}
