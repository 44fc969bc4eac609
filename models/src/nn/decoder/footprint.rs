//! The sizes of a decoder's weights, caches and activations, in values, from its structure alone.

use super::{DecoderSpec, LayerSpec, MixerSpec};
use crate::nn::graphs;

impl DecoderSpec {
    /// `tied` says whether the output matrix is the table of embeddings.
    pub fn parameters(&self, tied: bool) -> usize {
        let head = usize::from(!tied) * self.head_parameters();
        self.layer_parameters() + self.input_parameters() + self.table_parameters() + head
    }

    /// Of the projection that makes the per-layer inputs.
    pub fn input_parameters(&self) -> usize {
        let width = self.per_layer_inputs.map_or(0, |inputs| inputs.hidden_size);
        self.layers.len() * width * self.hidden_size
    }

    pub fn layer_parameters(&self) -> usize {
        let gates = self.per_layer_inputs.map_or(0, |it| 2 * it.hidden_size);
        let layer = |layer: &LayerSpec| {
            let (projected, mixed) = self.mixer_sizes(layer);
            let experts = (layer.experts).map_or(0, |it| it.count * (3 * it.intermediate_size + 1));
            // The last rows stand for the norms and biases.
            (projected + mixed + 3 * layer.intermediate_size + experts + gates + 8)
                * self.hidden_size
        };
        self.layers.iter().map(layer).sum()
    }

    /// Of the embeddings that are looked up by token.
    pub fn table_parameters(&self) -> usize {
        let per_layer = (self.per_layer_inputs).map_or(0, |it| it.hidden_size * it.vocab_size);
        self.head_parameters() + self.layers.len() * per_layer
    }

    pub fn head_parameters(&self) -> usize {
        self.vocab_size * self.hidden_size
    }

    /// The widths of a mixer's input projection and of what its output projection reads.
    fn mixer_sizes(&self, layer: &LayerSpec) -> (usize, usize) {
        match layer.mixer {
            MixerSpec::Delta(delta) => {
                let values = delta.num_value_heads * delta.value_head_dim;
                let gates = values + 2 * delta.num_value_heads;
                (delta.conv_dim() + gates, values)
            }
            mixer @ (MixerSpec::Attention(kind) | MixerSpec::SharedAttention(kind)) => {
                let attention = &self.attentions[kind];
                let queries = attention.heads.query * attention.heads.dim;
                let stored = match mixer {
                    MixerSpec::Attention(_) => 2 - usize::from(attention.values_from_keys),
                    _ => 0,
                };
                let gated = queries * (1 + usize::from(attention.output_gate));
                (gated + stored * attention.kv_size(), queries)
            }
        }
    }

    pub(super) fn kv_sizes(&self) -> impl Iterator<Item = usize> {
        (self.kv_layers()).map(|(_, kind)| self.attentions[kind].kv_size())
    }

    /// The keys and values of one token.
    pub fn kv_size(&self) -> usize {
        2 * self.kv_sizes().sum::<usize>()
    }

    /// The bytes of one sequence's [`RecurrentState`](super::RecurrentState), which is always in
    /// f32; zero if the model has none.
    pub fn state_bytes(&self) -> usize {
        size_of::<f32>() * self.state_size(self.layers.len())
    }

    /// The values in that state of the first `layers`.
    pub(super) fn state_size(&self, layers: usize) -> usize {
        let size = |layer: &LayerSpec| match layer.mixer {
            MixerSpec::Delta(delta) => delta.state_size(),
            _ => 0,
        };
        self.layers[..layers].iter().map(size).sum()
    }

    /// The most values alive at once in a layer, for each token of a step.
    pub fn activations(&self) -> usize {
        let layer = |layer: &LayerSpec| {
            let (projected, mixed) = self.mixer_sizes(layer);
            let experts = layer.experts.map_or(0, |it| {
                it.count
                    + 4 * self.hidden_size
                    + it.top_k * (3 * it.intermediate_size + self.hidden_size + 8)
            });
            8 * self.hidden_size
                + mixed
                + (3 * layer.intermediate_size + experts).max(3 * projected + 2 * mixed)
        };
        let per_layer_inputs = self.per_layer_inputs.map_or(0, |inputs| inputs.hidden_size);
        self.layers.iter().map(layer).max().unwrap_or(0) + 4 * self.layers.len() * per_layer_inputs
    }

    /// The bytes of one sequence's logits: as the head gives them, and as copies in f32.
    pub fn logit_bytes(&self) -> usize {
        self.vocab_size * if self.logit_cap.is_some() { 16 } else { 8 }
    }

    /// What the largest CUDA graph keeps, which is all that each of its layers allocates.
    pub fn graph_size(&self) -> usize {
        /// Attention's partial sums, when it splits the keys among all of a GPU's blocks.
        const SPLIT_KEYS: usize = 1 << 21;
        self.layers.len() * graphs::MAX_SEQUENCES * self.activations()
            + self.attentions.len() * SPLIT_KEYS
    }
}
