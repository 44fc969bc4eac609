//! `Sam3DetrDecoder`: each query looks for an object and refines its box, layer after layer, while
//! a presence token judges whether the phrase is in the picture at all.

use candle_core::{DType, Tensor};
use vlrig_kernels::{AttentionPlan, GridBias, Heads, Kernels, Sequence};

use super::blocks::{Attention, perceptron};
use super::coordinates::{Boxes, EdgeBias, Refinement, Sines};
use super::text::Phrases;
use crate::checkpoint::Weights;
use crate::nn::encoder::{EncoderConfig, Mlp, stacked};
use crate::nn::layers::Norm;
use crate::types::{Result, Size};

pub struct DetrDecoder {
    kernels: Kernels,
    heads: Heads,
    /// The presence token, then the queries.
    tokens: Tensor,
    reference_points: Tensor,
    ref_point_head: Mlp,
    column_bias: EdgeBias,
    row_bias: EdgeBias,
    layers: Vec<Layer>,
    output_layer_norm: Norm,
    box_head: Refinement,
    presence_layer_norm: Norm,
    presence_head: Mlp,
}

/// Each attention has its norm after it.
struct Layer {
    self_attn: (Attention, Norm),
    text_cross_attn: (Attention, Norm),
    vision_cross_attn: (Attention, Norm),
    mlp: Mlp,
    mlp_layer_norm: Norm,
}

/// The encoder's maps, one after another for each phrase.
pub struct Memory<'a> {
    pub values: &'a Tensor,
    pub positions: &'a Tensor,
    pub size: Size,
}

pub struct Decoded {
    /// `[phrases * queries, hidden_size]`.
    pub queries: Tensor,
    pub boxes: Boxes,
    /// f32 `[phrases]`.
    pub presence_logits: Tensor,
}

impl DetrDecoder {
    pub fn load(weights: &Weights, config: &EncoderConfig, queries: usize) -> Result<Self> {
        let (hidden_size, heads) = (config.hidden_size, config.heads());
        let layer = |index| {
            let weights = weights.at("layers").at(index);
            let attention = |name: &str| -> Result<_> {
                let norm = config.norm(&weights, &format!("{name}_layer_norm"))?;
                Ok((Attention::load(&weights, name, hidden_size)?, norm))
            };
            Ok(Layer {
                self_attn: attention("self_attn")?,
                text_cross_attn: attention("text_cross_attn")?,
                vision_cross_attn: attention("vision_cross_attn")?,
                mlp: Mlp::load(&weights, "mlp.", config)?,
                mlp_layer_norm: config.norm(&weights, "mlp_layer_norm")?,
            })
        };
        let tokens = [
            weights.tensor("presence_token.weight", &[1, hidden_size])?,
            weights.tensor("query_embed.weight", &[queries, hidden_size])?,
        ];
        Ok(Self {
            kernels: weights.kernels.clone(),
            heads,
            tokens: Tensor::cat(&tokens, 0)?,
            reference_points: weights.tensor_f32("reference_points.weight", &[queries, 4])?,
            ref_point_head: perceptron(
                weights,
                "ref_point_head",
                &[2 * hidden_size, hidden_size, hidden_size],
            )?,
            column_bias: EdgeBias::load(weights, 0, hidden_size, heads.query)?,
            row_bias: EdgeBias::load(weights, 1, hidden_size, heads.query)?,
            layers: (0..config.num_hidden_layers)
                .map(layer)
                .collect::<Result<_>>()?,
            output_layer_norm: config.norm(weights, "output_layer_norm")?,
            box_head: Refinement::load(&weights.at("box_head"), hidden_size)?,
            presence_layer_norm: config.norm(weights, "presence_layer_norm")?,
            presence_head: perceptron(
                weights,
                "presence_head",
                &[hidden_size, hidden_size, hidden_size, 1],
            )?,
        })
    }

    pub fn forward(&self, memory: &Memory, phrases: &Phrases, sines: &Sines) -> Result<Decoded> {
        let (kernels, count) = (&self.kernels, phrases.rows.len());
        let ((len, hidden_size), (columns, rows)) = (self.tokens.dims2()?, memory.size);
        let plan = |sequences| kernels.plan_attention(self.heads, sequences);
        let own_map =
            |phrase| Sequence::full(len, phrase * rows * columns..(phrase + 1) * rows * columns);
        let context = Context {
            kernels,
            among: plan(stacked(count * len, len))?,
            tokens: &phrases.tokens,
            to_phrase: plan(phrases.seen_by(len))?,
            keys: kernels.scaled_sum(memory.values, Some(memory.positions), 1.0)?,
            values: memory.values,
            to_map: plan((0..count).map(own_map).collect())?,
        };
        // The presence token has no box, and so no position and no bias.
        let after_zeros = |x: Tensor| {
            x.reshape((count, len - 1, ()))?
                .pad_with_zeros(1, 1, 0)?
                .reshape((count * len, ()))
        };
        let part = |x: &Tensor, first, rows| {
            x.reshape((count, len, hidden_size))?
                .narrow(1, first, rows)?
                .reshape(((), hidden_size))
        };
        let queries_of = |x: &Tensor| self.output_layer_norm.forward(&part(x, 1, len - 1)?);

        let mut x = self.tokens.repeat(count)?;
        let mut boxes = Boxes::from_logits(&self.reference_points.repeat(count)?)?;
        for layer in &self.layers {
            let (waves, corners) = (sines.of_boxes(&boxes)?, boxes.corners()?);
            let places = Places {
                positions: after_zeros(self.ref_point_head.forward(&waves.to_dtype(x.dtype())?)?)?,
                row_bias: after_zeros(self.row_bias.forward(&corners, rows)?)?,
                column_bias: after_zeros(self.column_bias.forward(&corners, columns)?)?,
            };
            x = layer.forward(&x, &places, &context)?;
            boxes = self.box_head.forward(&boxes, &queries_of(&x)?)?;
        }
        let presence = self.presence_layer_norm.forward(&part(&x, 0, 1)?)?;
        let presence = self
            .presence_head
            .forward(&presence)?
            .to_dtype(DType::F32)?;
        Ok(Decoded {
            queries: queries_of(&x)?,
            boxes,
            presence_logits: presence.squeeze(1)?,
        })
    }
}

/// What every layer attends to.
struct Context<'a> {
    kernels: &'a Kernels,
    among: AttentionPlan,
    tokens: &'a Tensor,
    to_phrase: AttentionPlan,
    keys: Tensor,
    values: &'a Tensor,
    to_map: AttentionPlan,
}

/// What a layer is told of each query's box so far.
struct Places {
    positions: Tensor,
    row_bias: Tensor,
    column_bias: Tensor,
}

impl Layer {
    fn forward(&self, x: &Tensor, places: &Places, context: &Context) -> Result<Tensor> {
        let Context {
            kernels, tokens, ..
        } = *context;
        let placed = |x: &Tensor| kernels.scaled_sum(x, Some(&places.positions), 1.0);

        let ((attention, norm), queries) = (&self.self_attn, placed(x)?);
        let attended = attention.attend([&queries, &queries, x], &context.among)?;
        let (_, x) = attention.add_and_norm(&attended, x, norm)?;

        let (attention, norm) = &self.text_cross_attn;
        let attended = attention.attend([&placed(&x)?, tokens, tokens], &context.to_phrase)?;
        let (_, x) = attention.add_and_norm(&attended, &x, norm)?;

        let (attention, norm) = &self.vision_cross_attn;
        let [q, k, v] = attention.project([&placed(&x)?, &context.keys, context.values])?;
        let bias = GridBias {
            rows: &places.row_bias,
            columns: &places.column_bias,
        };
        let attended = kernels.biased_attention(&q, &k, &v, &context.to_map, bias)?;
        let (_, x) = attention.add_and_norm(&attended, &x, norm)?;

        self.mlp_layer_norm
            .forward(&self.mlp.forward_added(&x, &x)?)
    }
}
