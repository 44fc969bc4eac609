//! SAM's configuration, with transformers' defaults.

use std::num::{NonZeroU16, NonZeroUsize};

use serde::Deserialize;
use serde_json::json;
use vlrig_kernels::Activation;

use crate::checkpoint::{CONFIG, Checkpoint};
use crate::nn::layers::activation_by_name;
use crate::types::Result;

#[derive(Deserialize)]
pub struct Config {
    pub vision_config: VisionConfig,
    pub mask_decoder_config: DecoderConfig,
}

#[derive(Deserialize)]
pub struct VisionConfig {
    pub hidden_size: usize,
    pub output_channels: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZeroUsize,
    image_size: NonZeroU16,
    patch_size: NonZeroU16,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    pub layer_norm_eps: f32,
    window_size: NonZeroU16,
    pub global_attn_indexes: Vec<usize>,
    mlp_ratio: f64,
    mlp_dim: Option<usize>,
}

#[derive(Deserialize)]
pub struct DecoderConfig {
    pub hidden_size: usize,
    #[serde(deserialize_with = "activation_by_name")]
    pub hidden_act: Activation,
    pub mlp_dim: usize,
    pub num_hidden_layers: NonZeroUsize,
    pub num_attention_heads: NonZeroUsize,
    attention_downsample_rate: NonZeroUsize,
    num_multimask_outputs: NonZeroU16,
    pub iou_head_depth: u8,
    pub iou_head_hidden_dim: usize,
    pub layer_norm_eps: f32,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let defaults = json!({
            "vision_config": {
                "hidden_size": 768, "output_channels": 256, "num_hidden_layers": 12,
                "num_attention_heads": 12, "image_size": 1024, "patch_size": 16,
                "hidden_act": "gelu", "layer_norm_eps": 1e-6, "window_size": 14,
                "global_attn_indexes": [2, 5, 8, 11], "mlp_ratio": 4.0,
            },
            "mask_decoder_config": {
                "hidden_size": 256, "hidden_act": "relu", "mlp_dim": 2048, "num_hidden_layers": 2,
                "num_attention_heads": 8, "attention_downsample_rate": 2,
                "num_multimask_outputs": 3, "iou_head_depth": 3, "iou_head_hidden_dim": 256,
                "layer_norm_eps": 1e-6,
            },
        });
        let config: Self = checkpoint.settings(CONFIG, checkpoint.json(CONFIG)?, &[defaults])?;
        let (vision, decoder) = (&config.vision_config, &config.mask_decoder_config);
        for (width, heads) in [
            (vision.hidden_size, vision.num_attention_heads),
            (decoder.cross_attention_dim(), decoder.num_attention_heads),
        ] {
            if width == 0 || width % heads != 0 {
                return Err(checkpoint.error(format!(
                    "num_attention_heads = {heads} does not divide a width of {width}; compare {CONFIG} with the published one"
                )));
            }
        }
        Ok(config)
    }
}

impl DecoderConfig {
    /// The width of attention between tokens and picture.
    pub fn cross_attention_dim(&self) -> usize {
        self.hidden_size / self.attention_downsample_rate
    }

    pub fn mask_tokens(&self) -> usize {
        usize::from(self.num_multimask_outputs.get()) + 1
    }
}

impl VisionConfig {
    pub fn image_size(&self) -> usize {
        self.image_size.get().into()
    }

    pub fn patch_size(&self) -> usize {
        self.patch_size.get().into()
    }

    pub fn window_size(&self) -> usize {
        self.window_size.get().into()
    }

    /// In patches.
    pub fn side(&self) -> usize {
        self.image_size() / self.patch_size()
    }

    pub fn mlp_dim(&self) -> usize {
        let by_ratio = self.hidden_size as f64 * self.mlp_ratio;
        self.mlp_dim.unwrap_or(by_ratio as usize)
    }
}
