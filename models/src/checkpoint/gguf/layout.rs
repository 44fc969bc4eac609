//! From llama.cpp's names and layouts of tensors back to those of transformers.
//!
//! A tensor that has no entry here keeps its name, and so is reported as unused.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Family, Gguf, GgufTensor, count};
use crate::types::Result;

type Names = [(&'static str, &'static str)];
type Tensors = BTreeMap<String, GgufTensor>;

#[rustfmt::skip]
const DECODER: &Names = &[
    ("token_embd", "embed_tokens"), ("output_norm", "norm"),
    ("per_layer_token_embd", "embed_tokens_per_layer"),
    ("per_layer_model_proj", "per_layer_model_projection"),
    ("per_layer_proj_norm", "per_layer_projection_norm"),
];
/// A whole name comes before the same without its `.weight`, `.bias` or other ending.
#[rustfmt::skip]
const LAYER: &Names = &[
    ("attn_norm", "input_layernorm"), ("post_attention_norm", "post_attention_layernorm"),
    ("attn_q", "self_attn.q_proj"), ("attn_k", "self_attn.k_proj"), ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"), ("attn_q_norm", "self_attn.q_norm"), ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"), ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"), ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"), ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("attn_qkv", "linear_attn.in_proj_qkv"), ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"), ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_a", "linear_attn.A_log"), ("ssm_dt.bias", "linear_attn.dt_bias"), ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_norm", "linear_attn.norm"), ("ssm_out", "linear_attn.out_proj"),
];
#[rustfmt::skip]
const GEMMA_LAYER: &Names = &[
    ("ffn_norm", "pre_feedforward_layernorm"), ("post_ffw_norm", "post_feedforward_layernorm"),
    ("layer_output_scale.weight", "layer_scalar"), ("inp_gate", "per_layer_input_gate"),
    ("proj", "per_layer_projection"), ("post_norm", "post_per_layer_input_norm"),
    ("pre_ffw_norm_2", "pre_feedforward_layernorm_2"), ("post_ffw_norm_1", "post_feedforward_layernorm_1"),
    ("post_ffw_norm_2", "post_feedforward_layernorm_2"), ("ffn_gate_inp.scale", "router.scale"),
    ("ffn_gate_inp", "router.proj"), ("ffn_down_exps.scale", "router.per_expert_scale"),
];
#[rustfmt::skip]
const SIGLIP: &Names = &[
    ("v.patch_embd", "embeddings.patch_embedding"), ("v.position_embd", "embeddings.position_embedding"),
    ("v.post_ln", "post_layernorm"),
];
#[rustfmt::skip]
const SIGLIP_LAYER: &Names = &[
    ("ln1", "layer_norm1"), ("ln2", "layer_norm2"), ("ffn_up", "mlp.fc1"), ("ffn_down", "mlp.fc2"),
    ("attn_q", "self_attn.q_proj"), ("attn_k", "self_attn.k_proj"), ("attn_v", "self_attn.v_proj"),
    ("attn_out", "self_attn.out_proj"),
];
#[rustfmt::skip]
const QWEN_LAYER: &Names = &[
    ("ln1", "norm1"), ("ln2", "norm2"), ("attn_qkv", "attn.qkv"), ("attn_out", "attn.proj"),
];

/// How a family's tower and projector are named.
struct Tower {
    prefix: &'static str,
    own: &'static Names,
    layers: &'static str,
    layer: [&'static Names; 2],
    /// These names take no prefix.
    projector: &'static Names,
}

impl Family {
    #[rustfmt::skip]
    fn tower(self) -> Tower {
        let siglip = |prefix, projector| Tower { prefix, own: SIGLIP, layers: "encoder.layers", layer: [SIGLIP_LAYER, &[]], projector };
        let qwen = |own, mlp| Tower { prefix: "visual", own, layers: "blocks", layer: [QWEN_LAYER, mlp], projector: &[] };
        match self {
            Self::Idefics3 => siglip("vision_model", &[("mm.model.fc", "connector.modality_projection.proj")]),
            Self::Gemma3 => siglip("vision_tower", &[
                ("mm.input_projection.weight", "multi_modal_projector.mm_input_projection_weight"),
                ("mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm"),
            ]),
            Self::PaddleOcr => siglip("visual", &[
                ("mm.input_norm", "projector.pre_norm"), ("mm.1", "projector.linear_1"), ("mm.2", "projector.linear_2"),
            ]),
            Self::Qwen25 => qwen(
                &[("v.patch_embd", "patch_embed.proj"), ("v.post_ln", "merger.ln_q"), ("mm.0", "merger.mlp.0"), ("mm.2", "merger.mlp.2")],
                &[("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj")],
            ),
            Self::Qwen3 | Self::Qwen35 => qwen(
                &[
                    ("v.patch_embd", "patch_embed.proj"), ("v.position_embd", "pos_embed"), ("v.post_ln", "merger.norm"),
                    ("mm.0", "merger.linear_fc1"), ("mm.2", "merger.linear_fc2"),
                ],
                &[("ffn_up", "mlp.linear_fc1"), ("ffn_down", "mlp.linear_fc2")],
            ),
            Self::Gemma4 => Tower {
                prefix: "vision_tower",
                own: &[
                    ("v.patch_embd", "patch_embedder.input_proj"), ("v.std_bias", "std_bias"), ("v.std_scale", "std_scale"),
                    ("v.position_embd.weight", "patch_embedder.position_embedding_table"),
                ],
                layers: "encoder.layers",
                layer: [&[
                    ("ln1", "input_layernorm"), ("attn_post_norm", "post_attention_layernorm"),
                    ("ln2", "pre_feedforward_layernorm"), ("ffn_post_norm", "post_feedforward_layernorm"),
                    ("attn_out", "self_attn.o_proj"),
                ], LAYER],
                projector: &[("mm.input_projection", "embed_vision.embedding_projection")],
            },
        }
    }
}

fn rename(name: &str, tables: &[&Names]) -> Option<String> {
    tables.iter().copied().flatten().find_map(|(old, new)| {
        let ending = name.strip_prefix(old)?;
        (ending.is_empty() || ending.starts_with('.')).then(|| format!("{new}{ending}"))
    })
}

/// The number and the rest of a name such as `blk.3.attn_q.weight`.
fn numbered<'a>(name: &'a str, prefix: &str) -> Option<(usize, &'a str)> {
    let (number, rest) = name.strip_prefix(prefix)?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// The runs of `size` that are stored as `inner` by `outer`, in the order `outer` by `inner`.
fn transposed(outer: usize, inner: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..outer * inner).map(move |at| {
        let first = (at % inner * outer + at / inner) * size;
        first..first + size
    })
}

impl Gguf {
    pub(super) fn restore_layout(&self, mut stored: Tensors) -> Result<Vec<(String, GgufTensor)>> {
        // Gemma 4's frequencies are in its config, and its audio tower is not used.
        let speculative = self.layers()..count(self.decoder("block_count"));
        let is_unused = |name: &str| {
            name.starts_with("a.")
                || name.starts_with("mm.a.")
                || name == "rope_freqs.weight" && self.family == Family::Gemma4
                || numbered(name, "blk.").is_some_and(|(layer, _)| speculative.contains(&layer))
        };
        stored.retain(|name, _| !is_unused(name));
        self.split_merged(&mut stored)?;
        self.restore_tower(&mut stored)?;
        let mut tensors = Vec::new();
        for (name, tensor) in stored {
            if let Some((layer, rest)) = numbered(&name, "blk.")
                && let Some(kind) = rest
                    .strip_prefix("ffn_")
                    .and_then(|it| it.strip_suffix("_exps.weight"))
            {
                tensors.extend(self.experts(layer, kind, tensor)?);
                continue;
            }
            let name = self.transformers_name(&name).unwrap_or(name);
            tensors.push((name.clone(), self.restore(&name, tensor)?));
        }
        Ok(tensors)
    }

    fn transformers_name(&self, name: &str) -> Option<String> {
        let is_gemma = [Family::Gemma3, Family::Gemma4].contains(&self.family);
        let text = if self.family == Family::Idefics3 {
            "text_model."
        } else {
            ""
        };
        let Tower {
            prefix,
            own,
            layers,
            layer,
            projector,
        } = self.family.tower();
        if let Some((at, rest)) = numbered(name, "blk.") {
            let rest = rename(rest, &[if is_gemma { GEMMA_LAYER } else { &[] }, LAYER])?;
            return Some(format!("{text}layers.{at}.{rest}"));
        }
        if let Some((at, rest)) = numbered(name, "v.blk.") {
            let mut rest = rename(rest, &layer)?;
            if self.family == Family::Gemma4 {
                rest = rest.replace("_proj.weight", "_proj.linear.weight");
            }
            return Some(format!("{prefix}.{layers}.{at}.{rest}"));
        }
        if let Some((after, rest)) = numbered(name, "v.deepstack.") {
            let at = self.deepstack_layers().iter().position(|it| *it == after)?;
            return Some(format!(
                "visual.deepstack_merger_list.{at}.{}",
                rest.replace("fc", "linear_fc")
            ));
        }
        (rename(name, &[DECODER]).map(|name| format!("{text}{name}")))
            .or_else(|| rename(name, &[own]).map(|name| format!("{prefix}.{name}")))
            .or_else(|| rename(name, &[projector, &[("output", "lm_head")]]))
    }

    /// Each expert as a module of its own.
    fn experts(
        &self,
        layer: usize,
        kind: &str,
        stack: GgufTensor,
    ) -> Result<Vec<(String, GgufTensor)>> {
        let kinds = Vec::from_iter(kind.split('_'));
        let &[experts @ ..=4096, outputs, inputs] = &stack.shape[..] else {
            return Err(stack.misfit());
        };
        let (stack, each) = (
            stack.reshaped(&[experts * outputs, inputs])?,
            outputs / kinds.len(),
        );
        let module = if self.family == Family::Gemma4 {
            "experts"
        } else {
            "mlp.experts"
        };
        let one = |at: usize| {
            let (expert, kind) = (at / kinds.len(), kinds[at % kinds.len()]);
            let name = format!("layers.{layer}.{module}.{expert}.{kind}_proj.weight");
            Ok((
                name,
                stack.rows(std::iter::once(at * each..(at + 1) * each))?,
            ))
        };
        (0..experts * kinds.len()).map(one).collect()
    }

    /// Later converters join matrices that read the same input.
    fn split_merged(&self, stored: &mut Tensors) -> Result<()> {
        let size = |key| count(self.decoder(key));
        let convolved =
            2 * size("ssm.group_count") * size("ssm.state_size") + size("ssm.inner_size");
        let merges = [
            ("attn_qkv_gate", ["attn_qkv", "attn_gate"], convolved),
            (
                "ssm_beta_alpha",
                ["ssm_beta", "ssm_alpha"],
                size("ssm.time_step_rank"),
            ),
        ];
        for layer in 0..self.layers().min(256) {
            let name = |stem| format!("blk.{layer}.{stem}.weight");
            for (merged, halves, cut) in merges {
                if let Some(both) = stored.remove(&name(merged)) {
                    for (half, rows) in halves.into_iter().zip([0..cut, cut..both.shape[0]]) {
                        stored.insert(name(half), both.rows([rows])?);
                    }
                }
            }
        }
        Ok(())
    }

    /// Joins what the converter splits, and mends the names that it once swapped.
    fn restore_tower(&self, stored: &mut Tensors) -> Result<()> {
        let (patch, width) = (
            "v.patch_embd.weight",
            count(self.vision("embedding_length")),
        );
        if let Some(second) = stored.remove("v.patch_embd.weight.1") {
            let &[outputs @ ..=65_536, 3, rows, columns] = &second.shape[..] else {
                return Err(second.misfit());
            };
            let first = stored.remove(patch).ok_or_else(|| second.misfit())?;
            let planes = [3 * outputs, rows * columns];
            let frames = [first.reshaped(&planes)?, second.reshaped(&planes)?];
            let both = GgufTensor::gathered(
                &frames,
                (0..6 * outputs).map(|at| (at % 2, at / 2..at / 2 + 1)),
            );
            stored.insert(
                patch.into(),
                both?.reshaped(&[outputs, 3, 2, rows, columns])?,
            );
        }
        for layer in 0..count(self.vision("block_count")).min(256) {
            let name = |stem: &str, ending: &str| format!("v.blk.{layer}.{stem}.{ending}");
            let up = stored.get(&name("ffn_up", "weight"));
            let is_swapped = up.is_some_and(|up| up.shape.last() != Some(&width));
            for ending in ["weight", "bias"] {
                if is_swapped {
                    let [up, down] = ["ffn_up", "ffn_down"].map(|it| name(it, ending));
                    let moved = [
                        (stored.remove(&up), down.clone()),
                        (stored.remove(&down), up),
                    ];
                    stored.extend(moved.into_iter().filter_map(|(it, name)| Some((name, it?))));
                }
                if self.family == Family::Qwen25
                    && let [Some(q), Some(k), Some(v)] =
                        ["attn_q", "attn_k", "attn_v"].map(|it| stored.remove(&name(it, ending)))
                {
                    let joined = GgufTensor::gathered(&[q, k, v], (0..3).map(|at| (at, 0..width)))?;
                    stored.insert(name("attn_qkv", ending), joined);
                }
            }
        }
        Ok(())
    }

    /// `name` is transformers'.
    fn restore(&self, name: &str, tensor: GgufTensor) -> Result<GgufTensor> {
        let is_tower = ["visual.", "vision_"].iter().any(|it| name.starts_with(it));
        let (shape, size) = (tensor.shape.clone(), |key| count(self.decoder(key)));
        match self.family {
            // The converter has added the one that these norms add.
            Family::Gemma3 | Family::Qwen35
                if name.ends_with("norm.weight") && !is_tower && !name.contains("linear_attn") =>
            {
                Ok(tensor.restored(|value| value - 1.0))
            }
            Family::Qwen35 if name.contains("linear_attn") => self.restore_delta_net(name, tensor),
            Family::Qwen35 if name.ends_with("shared_expert_gate.weight") => {
                tensor.reshaped(&[1, shape[shape.len() - 1]])
            }
            // llama.cpp turns neighbouring values, where transformers turns the halves of a head.
            Family::Idefics3
                if !is_tower && (name.contains("q_proj") || name.contains("k_proj")) =>
            {
                let is_query = name.contains("q_proj");
                let heads = size(if is_query {
                    "attention.head_count"
                } else {
                    "attention.head_count_kv"
                });
                let head = shape[0]
                    .checked_div(heads)
                    .filter(|it| (2..=4096).contains(it));
                let head = head.ok_or_else(|| tensor.misfit())?;
                let of_head = |first| {
                    transposed(2, head / 2, 1).map(move |it| first + it.start..first + it.end)
                };
                tensor.rows((0..heads).flat_map(|at| of_head(at * head)))
            }
            // The converter puts a patch's channels first.
            Family::Gemma4 if name.ends_with("input_proj.weight") => {
                let inputs = shape[1..].iter().product::<usize>().min(1 << 20);
                let columns = transposed(3, inputs / 3, 1).map(|it| it.start as u32);
                tensor
                    .reshaped(&[shape[0], inputs])?
                    .with_columns(columns.collect())
            }
            _ => Ok(tensor),
        }
    }

    /// transformers keeps each key head's value heads together, and llama.cpp deals them out in turn.
    fn restore_delta_net(&self, name: &str, tensor: GgufTensor) -> Result<GgufTensor> {
        let size = |key| count(self.decoder(key));
        let (key_heads, heads, values) = (
            size("ssm.group_count"),
            size("ssm.time_step_rank"),
            size("ssm.inner_size"),
        );
        if !(1..=heads).contains(&key_heads)
            || !heads.is_multiple_of(key_heads)
            || !values.is_multiple_of(heads)
        {
            return Err(tensor.misfit());
        }
        let (group, head) = (heads / key_heads, values / heads);
        let by_head = |tensor: GgufTensor, size: usize| {
            let first = tensor.shape[0].saturating_sub(heads * size);
            let runs =
                transposed(key_heads, group, size).map(|it| first + it.start..first + it.end);
            tensor.rows(std::iter::once(0..first).chain(runs))
        };
        let shape = tensor.shape.clone();
        match name.rsplit("linear_attn.").next().unwrap_or_default() {
            "in_proj_qkv.weight" | "in_proj_z.weight" => by_head(tensor, head),
            "conv1d.weight" => {
                by_head(tensor, head)?.reshaped(&[shape[0], 1, shape[shape.len() - 1]])
            }
            "in_proj_a.weight" | "in_proj_b.weight" | "dt_bias" => by_head(tensor, 1),
            "A_log" => Ok(by_head(tensor, 1)?.restored(|rate| (-rate).ln())),
            "out_proj.weight" if group > 1 => {
                let columns = transposed(group, key_heads, head).flatten();
                tensor.with_columns(columns.map(|at| at as u32).collect())
            }
            _ => Ok(tensor),
        }
    }
}
