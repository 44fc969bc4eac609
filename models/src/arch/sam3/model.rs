//! `Sam3Model`, cut in two where the first phrase is read.

use candle_core::Tensor;

use super::backbone::Backbone;
use super::config::Config;
use super::coordinates::Sines;
use super::decoder::{DetrDecoder, Memory};
use super::encoder::DetrEncoder;
use super::masks::MaskDecoder;
use super::neck::Neck;
use super::scoring::Scoring;
use super::text::TextEncoder;
use crate::arch::grounding::{Phrase, RawDetections};
use crate::arch::promptable::PromptableNetwork;
use crate::checkpoint::Weights;
use crate::nn::layers::sigmoid;
use crate::nn::maps::Map;
use crate::types::{Error, Plane, Result, Size};

/// The reference limits its logits to plus or minus these.
const MAX_OBJECT_LOGIT: f32 = 12.0;
const MAX_PRESENCE_LOGIT: f32 = 10.0;

pub struct Model {
    backbone: Backbone,
    neck: Neck,
    /// Of the pyramid's levels, finest first. The last is the one that is searched.
    sizes: Vec<Size>,
    sines: Sines,
    /// For each pixel of the last level.
    positions: Tensor,
    text_encoder: TextEncoder,
    detr_encoder: DetrEncoder,
    detr_decoder: DetrDecoder,
    dot_product_scoring: Scoring,
    mask_decoder: MaskDecoder,
}

impl Model {
    pub fn load(root: &Weights, config: &Config) -> Result<Self> {
        // The published checkpoint is a video model's, whose other half tracks objects.
        root.ignore("tracker_model.");
        root.ignore("tracker_neck.");
        let weights = root.first_of(&["detector_model", ""]);
        // It reads example boxes, and transformers runs it only when there are some.
        weights.ignore("geometry_encoder.");

        let (vision, hidden_size, kernels) =
            (&config.vision_config, config.hidden_size(), root.kernels);
        let vision_encoder = weights.at("vision_encoder");
        let decoder = &config.detr_decoder_config;
        let decoder_layers = decoder.layers.with_hidden_size(hidden_size);
        let backbone = Backbone::load(&vision_encoder.at("backbone"), &vision.backbone_config)?;
        // This checks the width against the weights, before any table is made to fit it.
        let neck = Neck::load(&vision_encoder.at("neck"), vision)?;
        let side = |scale: &f32| vision.backbone_config.patches_per_side() * *scale as usize;
        let sizes = Vec::from_iter(
            vision
                .levels()
                .iter()
                .map(|scale| (side(scale), side(scale))),
        );
        let sines = Sines::new(hidden_size, kernels.device())?;
        Ok(Self {
            backbone,
            neck,
            positions: sines
                .of_grid(sizes[sizes.len() - 1])?
                .to_dtype(kernels.dtype())?,
            sizes,
            sines,
            text_encoder: TextEncoder::load(&weights, config)?,
            detr_encoder: DetrEncoder::load(
                &weights.at("detr_encoder"),
                &config.detr_encoder_config.with_hidden_size(hidden_size),
            )?,
            detr_decoder: DetrDecoder::load(
                &weights.at("detr_decoder"),
                &decoder_layers,
                decoder.num_queries.get(),
            )?,
            dot_product_scoring: Scoring::load(
                &weights.at("dot_product_scoring"),
                &decoder_layers,
            )?,
            mask_decoder: MaskDecoder::load(&weights.at("mask_decoder"), config)?,
        })
    }
}

impl PromptableNetwork<Phrase, RawDetections> for Model {
    /// The pyramid, with the encoder begun on its last level.
    fn encode(&self, patches: &Tensor) -> Result<Vec<Tensor>> {
        let pyramid = self.neck.forward(&self.backbone.forward(patches)?)?;
        let mut levels = Vec::from_iter(pyramid.into_iter().map(|level| level.values));
        if let Some(last) = levels.last_mut() {
            *last = self.detr_encoder.begin(last, &self.positions)?;
        }
        Ok(levels)
    }

    /// For each phrase, the instances that `filter` keeps. Only they get masks, and a phrase with
    /// none skips the mask decoder. Scores are probabilities without the presence, and boxes are
    /// corners as shares of the picture's sides.
    fn forward(&self, encoding: &[Tensor], phrases: Vec<Phrase>) -> Result<Vec<RawDetections>> {
        let filter = phrases[0].filter;
        let ids = Vec::from_iter(phrases.into_iter().map(|phrase| phrase.token_ids));
        let level = |(values, size): (&Tensor, &Size)| Map::new(values.clone(), *size);
        let pyramid = Vec::from_iter(encoding.iter().zip(&self.sizes).map(level));
        let (begun, finer) = pyramid.split_last().expect("the config has a level");

        let phrases = self.text_encoder.forward(&ids)?;
        let positions = self.positions.repeat(ids.len())?;
        let encoded = self
            .detr_encoder
            .finish(&begun.values, &positions, &phrases)?;
        let memory = Memory {
            values: &encoded,
            positions: &positions,
            size: begun.size,
        };
        let decoded = self.detr_decoder.forward(&memory, &phrases, &self.sines)?;
        let logits = self
            .dot_product_scoring
            .forward(&decoded.queries, &phrases)?;

        let logits: Vec<Vec<f32>> = logits.to_vec2()?;
        let presence_logits: Vec<f32> = decoded.presence_logits.to_vec1()?;
        let corners: Vec<f32> = decoded.boxes.corners()?.flatten_all()?.to_vec1()?;
        if !logits
            .iter()
            .flatten()
            .chain(&presence_logits)
            .chain(&corners)
            .all(|value| value.is_finite())
        {
            return Err(Error::not_numbers("grounder"));
        }

        let probability = |logit: f32, most: f32| sigmoid(logit.clamp(-most, most));
        let predict = |phrase: usize| {
            let presence = probability(presence_logits[phrase], MAX_PRESENCE_LOGIT);
            let scores = logits[phrase]
                .iter()
                .map(|&logit| probability(logit, MAX_OBJECT_LOGIT));
            let kept: Vec<_> = (phrase * logits[phrase].len()..)
                .zip(scores)
                .filter(|&(_, score)| filter.keeps(score, Some(presence)))
                .collect();
            let mut masks = Vec::new();
            if !kept.is_empty() {
                let (count, rows) = (begun.values.dim(0)?, &phrases.rows[phrase]);
                let map = begun.with(encoded.narrow(0, phrase * count, count)?);
                let tokens = phrases.tokens.narrow(0, rows.start, rows.len())?;
                let pixels = self.mask_decoder.pixels(&map, &tokens, finer)?;
                let rows = kept.iter().map(|&(row, _)| row as u32);
                let rows = Tensor::from_iter(rows, tokens.device())?;
                let queries = decoded.queries.index_select(&rows, 0)?;
                masks = self.mask_decoder.logits(&queries, &pixels)?.to_vec2()?;
            }
            let plane = |values| Plane {
                size: self.sizes[0],
                values,
            };
            Ok(RawDetections {
                presence: Some(presence),
                scores: kept.iter().map(|&(_, score)| score).collect(),
                boxes: kept
                    .iter()
                    .map(|&(row, _)| corners.as_chunks().0[row])
                    .collect(),
                mask_logits: masks.into_iter().map(plane).collect(),
            })
        };
        (0..ids.len()).map(predict).collect()
    }
}
