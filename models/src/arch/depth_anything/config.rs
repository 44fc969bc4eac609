//! The two published layouts of `config.json`, read into one description of a network.

use std::num::{NonZeroU16, NonZeroUsize};

use serde::Deserialize;
use serde_json::{Value, json};

use super::PATCH;
use crate::arch::depth::DepthUnit;
use crate::checkpoint::{CONFIG, Checkpoint};
use crate::types::Result;

/// Whose code saved the checkpoint. This decides its tensor names and a few constants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Depth Anything V2, as transformers has it.
    Transformers,
    /// Depth Anything 3.
    Makers,
}

#[derive(Clone)]
pub struct BackboneConfig {
    pub layout: Layout,
    pub hidden_size: usize,
    pub num_layers: usize,
    pub num_heads: usize,
    pub mlp_ratio: usize,
    pub swiglu: bool,
    pub eps: f32,
    /// The side of the table of positions, in patches.
    pub table_side: usize,
    /// The blocks whose outputs the head reads.
    pub taps: [usize; 4],
    /// From this block on, every other one attends across views, and class tokens are cameras.
    pub alt_start: Option<usize>,
    pub qknorm_start: Option<usize>,
    pub rope_start: Option<usize>,
    /// Whether a tap also holds the output of the last block that stayed within its view.
    pub cat_token: bool,
}

impl BackboneConfig {
    pub fn tap_size(&self) -> usize {
        self.hidden_size * (1 + usize::from(self.cat_token))
    }
}

/// What a head's last layers give.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// V2's relative models: a ReLU, times this.
    Inverse(f32),
    /// V2's metric models: a sigmoid, times this many metres.
    Bounded(f32),
    /// DA3's `DPT`: log depth, and sky from a second branch.
    WithSky,
    /// DA3's `DualDPT`: log depth and confidence.
    WithConfidence,
}

pub struct HeadConfig {
    pub channels: [usize; 4],
    pub features: usize,
    pub hidden: usize,
    pub output: Output,
}

pub struct NetworkConfig {
    pub backbone: BackboneConfig,
    pub head: HeadConfig,
    pub cameras: bool,
}

impl NetworkConfig {
    pub fn parameters(&self) -> usize {
        let (backbone, features) = (&self.backbone, self.head.features);
        let (hidden_size, tap) = (backbone.hidden_size, backbone.tap_size());
        let block = (4 + 2 * backbone.mlp_ratio) * hidden_size + 32;
        let tables = 3 * PATCH * PATCH + backbone.table_side.pow(2) + 16;
        // Each stage projects a tap, changes its scale with a kernel this large, and refines it.
        let stages = self.head.channels.iter().zip([16, 4, 0, 9]);
        let head = stages.map(|(channels, kernel)| {
            channels * (tap + kernel * channels + 9 * features) + 40 * features * features
        });
        // The camera decoder is in f32, which is two values of a GPU's.
        let cameras = usize::from(self.cameras) * 4 * tap * (tap + 16);
        (backbone.num_layers * block + tables) * hidden_size + head.sum::<usize>() + cameras
    }

    /// The most values alive at once for each patch: the head's maps, which reach the picture's size.
    pub fn activations(&self) -> usize {
        let pixel = 2 * self.head.features + 4 * self.head.hidden;
        20 * self.backbone.hidden_size + PATCH * PATCH * pixel
    }
}

pub struct Config {
    pub main: NetworkConfig,
    /// A nested model's second network, which gives the first its scale.
    pub metric: Option<NetworkConfig>,
    pub unit: DepthUnit,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let file: Value = checkpoint.json(CONFIG)?;
        // Depth Anything 3's checkpoints have this in place of a `model_type`.
        let name = file["model_name"].as_str().map(str::to_ascii_lowercase);
        let Some(name) = name.filter(|name| name.starts_with("da3")) else {
            return read_v2(checkpoint, file);
        };
        let config = &file["config"];
        if let Some(anyview) = config.get("anyview") {
            return Ok(Self {
                main: read_da3(checkpoint, anyview)?,
                metric: Some(read_da3(checkpoint, &config["metric"])?),
                unit: DepthUnit::Metres,
            });
        }
        Ok(Self {
            main: read_da3(checkpoint, config)?,
            metric: None,
            // The metric and the relative network have one architecture, and differ only in name.
            unit: match name.starts_with("da3metric") {
                true => DepthUnit::Canonical,
                false => DepthUnit::Relative,
            },
        })
    }
}

/// Refuses other values of settings that no published model changes and that leave no trace in
/// the tensors' shapes.
fn expect_usual(checkpoint: &Checkpoint, section: &Value, usual: Value) -> Result<()> {
    for (name, usual) in usual.as_object().into_iter().flatten() {
        let value = &section[name];
        if !value.is_null() && value != usual {
            return Err(checkpoint.error(format!(
                "{name} = {value} in {CONFIG} is not supported; only {usual} is"
            )));
        }
    }
    Ok(())
}

fn checked(checkpoint: &Checkpoint, network: NetworkConfig) -> Result<NetworkConfig> {
    let BackboneConfig {
        hidden_size,
        num_heads,
        num_layers,
        taps,
        ..
    } = network.backbone;
    let fault = if !hidden_size.is_multiple_of(4 * num_heads) {
        format!("a width of {hidden_size} does not divide into {num_heads} heads of four parts")
    } else if !taps.is_sorted_by(|a, b| a < b) || taps[3] >= num_layers {
        format!("the output layers are not four of the {num_layers} layers, in order")
    } else {
        return Ok(network);
    };
    Err(checkpoint.error(format!(
        "cannot use {CONFIG}: {fault}; compare it with the published one"
    )))
}

fn read_v2(checkpoint: &Checkpoint, file: Value) -> Result<Config> {
    #[derive(Deserialize)]
    struct Model {
        backbone_config: Dinov2,
        neck_hidden_sizes: [usize; 4],
        fusion_hidden_size: usize,
        head_hidden_size: usize,
        depth_estimation_type: Estimation,
        max_depth: f32,
    }
    #[derive(Deserialize)]
    struct Dinov2 {
        hidden_size: NonZeroU16,
        num_hidden_layers: usize,
        num_attention_heads: NonZeroU16,
        mlp_ratio: u8,
        use_swiglu_ffn: bool,
        layer_norm_eps: f32,
        image_size: u16,
        /// Counted from the embeddings.
        out_indices: [NonZeroUsize; 4],
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Estimation {
        Relative,
        Metric,
    }
    expect_usual(
        checkpoint,
        &file,
        json!({"patch_size": PATCH, "head_in_index": -1, "reassemble_factors": [4, 2, 1, 0.5]}),
    )?;
    expect_usual(
        checkpoint,
        &file["backbone_config"],
        json!({"model_type": "dinov2", "hidden_act": "gelu", "apply_layernorm": true}),
    )?;
    let defaults = json!({
        "neck_hidden_sizes": [48, 96, 192, 384], "fusion_hidden_size": 64, "head_hidden_size": 32,
        "depth_estimation_type": "relative", "max_depth": 1,
        "backbone_config": {
            "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "mlp_ratio": 4,
            "use_swiglu_ffn": false, "layer_norm_eps": 1e-6, "image_size": 224,
        },
    });
    let model: Model = checkpoint.settings(CONFIG, file, &[defaults])?;
    let dino = model.backbone_config;
    let (output, unit) = match model.depth_estimation_type {
        Estimation::Relative => (Output::Inverse(model.max_depth), DepthUnit::Inverse),
        Estimation::Metric => (Output::Bounded(model.max_depth), DepthUnit::Metres),
    };
    let network = NetworkConfig {
        backbone: BackboneConfig {
            layout: Layout::Transformers,
            hidden_size: dino.hidden_size.get().into(),
            num_layers: dino.num_hidden_layers,
            num_heads: dino.num_attention_heads.get().into(),
            mlp_ratio: dino.mlp_ratio.into(),
            swiglu: dino.use_swiglu_ffn,
            eps: dino.layer_norm_eps,
            table_side: (usize::from(dino.image_size) / PATCH).max(1),
            taps: dino.out_indices.map(|stage| stage.get() - 1),
            alt_start: None,
            qknorm_start: None,
            rope_start: None,
            cat_token: false,
        },
        head: HeadConfig {
            channels: model.neck_hidden_sizes,
            features: model.fusion_hidden_size,
            hidden: model.head_hidden_size,
            output,
        },
        cameras: false,
    };
    Ok(Config {
        main: checked(checkpoint, network)?,
        metric: None,
        unit,
    })
}

fn read_da3(checkpoint: &Checkpoint, section: &Value) -> Result<NetworkConfig> {
    #[derive(Deserialize)]
    struct Network {
        net: Dinov2,
        head: Head,
    }
    #[derive(Deserialize)]
    struct Dinov2 {
        name: String,
        out_layers: [usize; 4],
        /// These three are -1 for never.
        alt_start: isize,
        qknorm_start: isize,
        rope_start: isize,
        cat_token: bool,
        /// Published configs leave these four to the name.
        embed_dim: NonZeroU16,
        depth: usize,
        num_heads: NonZeroU16,
        img_size: u16,
    }
    #[derive(Deserialize)]
    struct Head {
        features: usize,
        out_channels: [usize; 4],
    }
    let unknown = |what: &str, name: &Value| {
        checkpoint.error(format!(
            "the {what} {name} in {CONFIG} is not supported; compare it with the published one"
        ))
    };
    let (name, head) = (&section["net"]["name"], &section["head"]);
    let (hidden_size, depth, heads) = match name.as_str() {
        Some("vits") => (384, 12, 6),
        Some("vitb") => (768, 12, 12),
        Some("vitl") => (1024, 24, 16),
        Some("vitg") => (1536, 40, 24),
        _ => return Err(unknown("backbone", name)),
    };
    let output = match &head["__object__"]["name"] {
        name if name == "DPT" => Output::WithSky,
        name if name == "DualDPT" => Output::WithConfidence,
        name => return Err(unknown("head", name)),
    };
    let usual = json!({
        "activation": "exp", "conf_activation": "expp1", "sky_activation": "relu",
        "pos_embed": output == Output::WithConfidence, "down_ratio": 1,
    });
    expect_usual(checkpoint, head, usual)?;
    let defaults = json!({
        "net": {
            "alt_start": -1, "qknorm_start": -1, "rope_start": -1, "cat_token": true,
            "embed_dim": hidden_size, "depth": depth, "num_heads": heads, "img_size": 518,
        },
        "head": {"features": 256, "out_channels": [256, 512, 1024, 1024]},
    });
    let Network { net, head } = checkpoint.settings(CONFIG, section.clone(), &[defaults])?;
    let network = NetworkConfig {
        backbone: BackboneConfig {
            layout: Layout::Makers,
            hidden_size: net.embed_dim.get().into(),
            num_layers: net.depth,
            num_heads: net.num_heads.get().into(),
            mlp_ratio: 4,
            swiglu: net.name == "vitg",
            eps: 1e-6,
            table_side: (usize::from(net.img_size) / PATCH).max(1),
            taps: net.out_layers,
            alt_start: net.alt_start.try_into().ok(),
            qknorm_start: net.qknorm_start.try_into().ok(),
            rope_start: net.rope_start.try_into().ok(),
            cat_token: net.cat_token,
        },
        head: HeadConfig {
            channels: head.out_channels,
            features: head.features,
            hidden: 32,
            output,
        },
        cameras: !section["cam_dec"].is_null(),
    };
    checked(checkpoint, network)
}
