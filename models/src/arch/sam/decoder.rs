//! The mask decoder: from a picture's features and some prompts to a plane of logits for each.

use candle_core::{DType, Tensor};
use vlrig_kernels::{Activation, Kernels};

use super::CONVOLUTION_NORM_EPS;
use super::config::Config;
use super::prompt_encoder::PromptEncoder;
use super::two_way::{Picture, TwoWay};
use crate::checkpoint::Weights;
use crate::nn::encoder::Mlp;
use crate::nn::layers::{Norm, add_positions};
use crate::nn::maps::{Map, Upconv};
use crate::types::{Error, Plane, Result, SegmentPrompt, Size};

pub struct Decoder {
    kernels: Kernels,
    side: usize,
    prompt_encoder: PromptEncoder,
    no_mask_embed: Tensor,
    transformer: TwoWay,
    upscale_conv1: Upconv,
    upscale_layer_norm: Norm,
    upscale_conv2: Upconv,
    /// For each mask token, what turns it into a classifier of the upscaled features.
    hypernetworks: Vec<Mlp>,
    iou_prediction_head: Mlp,
}

impl Decoder {
    pub fn load(root: &Weights, whole: &Config) -> Result<Self> {
        let (weights, config) = (root.at("mask_decoder"), &whole.mask_decoder_config);
        let (kernels, hidden_size, side) =
            (root.kernels, config.hidden_size, whole.vision_config.side());
        let masks = config.mask_tokens();
        let prompt_encoder = PromptEncoder::load(root, whole)?;
        let positions = Tensor::new(prompt_encoder.grid_positions(side), kernels.device())?
            .reshape((side * side, ()))?
            .to_dtype(kernels.dtype())?;
        let hypernetwork = |index| {
            let weights = weights.at("output_hypernetworks_mlps").at(index);
            head(&weights, [hidden_size, hidden_size, hidden_size / 8], 3)
        };
        Ok(Self {
            kernels: kernels.clone(),
            side,
            prompt_encoder,
            no_mask_embed: root.tensor("prompt_encoder.no_mask_embed.weight", &[1, hidden_size])?,
            transformer: TwoWay::load(&weights.at("transformer"), config, &positions)?,
            upscale_conv1: Upconv::load(
                &weights,
                "upscale_conv1",
                (hidden_size, hidden_size / 4),
                2,
                true,
            )?,
            upscale_layer_norm: Norm::layer(
                &weights.at("upscale_layer_norm"),
                hidden_size / 4,
                CONVOLUTION_NORM_EPS,
            )?,
            upscale_conv2: Upconv::load(
                &weights,
                "upscale_conv2",
                (hidden_size / 4, hidden_size / 8),
                2,
                true,
            )?,
            hypernetworks: (0..masks).map(hypernetwork).collect::<Result<_>>()?,
            iou_prediction_head: head(
                &weights.at("iou_prediction_head"),
                [hidden_size, config.iou_head_hidden_dim, masks],
                config.iou_head_depth,
            )?,
        })
    }

    /// All that can be done with the tower's features before a prompt is known.
    pub fn receive(&self, features: &Tensor) -> Result<Picture> {
        self.transformer
            .receive(add_positions(features, &self.no_mask_embed)?)
    }

    /// For each prompt, its predicted IoU and its logits over the top left `patches` of the grid.
    /// `scale` takes the prompts' coordinates to the resized picture's.
    pub fn forward(
        &self,
        picture: &Picture,
        prompts: &[SegmentPrompt],
        scale: [f32; 2],
        patches: Size,
    ) -> Result<Vec<(Plane, f32)>> {
        let (device, hidden_size) = (self.kernels.device(), picture.features.dim(1)?);
        let (mut values, mut rows) = (Vec::new(), Vec::new());
        for prompt in prompts {
            let first = values.len() / hidden_size;
            values.extend(self.prompt_encoder.tokens(prompt, scale));
            rows.push(first..values.len() / hidden_size);
        }
        let tokens = Tensor::new(values, device)?
            .reshape(((), hidden_size))?
            .to_dtype(self.kernels.dtype())?;
        let (tokens, features) = self.transformer.forward(picture, &tokens, &rows)?;

        let firsts = Tensor::from_iter(rows.iter().map(|rows| rows.start as u32), device)?;
        let scores = self
            .iou_prediction_head
            .forward(&tokens.index_select(&firsts, 0)?)?;
        let scores: Vec<Vec<f32>> = scores.to_dtype(DType::F32)?.to_vec2()?;
        let outline = |index: usize| {
            let choice = choose(&prompts[index], &scores[index]);
            let token = tokens.narrow(0, rows[index].start + 1 + choice, 1)?;
            let classifier = self.hypernetworks[choice].forward(&token)?;
            let logits = self.logits(&features[index], &classifier, patches)?;
            let score = scores[index][choice];
            // These would pass for an empty mask, which would then be cached.
            if !(score.is_finite() && logits.values.iter().all(|logit| logit.is_finite())) {
                return Err(Error::not_numbers("segmenter"));
            }
            Ok((logits, score))
        };
        (0..prompts.len()).map(outline).collect()
    }

    fn logits(&self, features: &Tensor, classifier: &Tensor, patches: Size) -> Result<Plane> {
        let corner = features
            .reshape((self.side, self.side, ()))?
            .narrow(0, 0, patches.1)?
            .narrow(1, 0, patches.0)?;
        let x = self
            .upscale_conv1
            .forward(&Map::new(corner.flatten_to(1)?, patches))?;
        let normed = self.upscale_layer_norm.forward(&x.values)?;
        let x = x.with(self.kernels.activate(&normed, Activation::Gelu)?);
        let x = self.upscale_conv2.forward_activated(&x, Activation::Gelu)?;
        let logits = self.kernels.linear_over(classifier)?.forward(&x.values)?;
        Ok(Plane {
            size: x.size,
            values: logits.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?,
        })
    }
}

/// What reads an output token, with `depth` layers in all.
fn head(weights: &Weights, [inputs, inner, outputs]: [usize; 3], depth: u8) -> Result<Mlp> {
    let last = usize::from(depth.max(2) - 1);
    let name = |index| match index {
        0 => "proj_in".into(),
        _ if index == last => "proj_out".into(),
        _ => format!("layers.{}", index - 1),
    };
    let widths = [vec![inputs], vec![inner; last], vec![outputs]].concat();
    Mlp::named(weights, name, &widths, Activation::Relu)
}

/// Which mask answers a prompt. The first is trained on unambiguous prompts. A lone point may
/// mean a thing or one of its parts, so it gets the best of the others.
fn choose(prompt: &SegmentPrompt, scores: &[f32]) -> usize {
    let is_lone_point = prompt.bounds.is_none() && prompt.on.len() + prompt.off.len() == 1;
    let best = (1..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    best.filter(|_| is_lone_point).unwrap_or(0)
}
