//! A mixture of experts: each token goes through the few gated MLPs that its router's logits favour.

use candle_core::{DType, Result, Tensor, bail};

use super::{Kernels, Linear, expect_width};
use crate::gpu::{DeviceCodes, Gpu};
use crate::reference;
use crate::types::{Activation, ExpertInputs, ExpertWeights, Routing, WeightMatrix};

/// A thread of one block sorts for each expert, and a lane of one warp holds each choice.
const MAX_EXPERTS: usize = 1024;
const MAX_TOP_K: usize = 32;

pub struct Experts {
    kernels: Kernels,
    count: usize,
    hidden_size: usize,
    activation: Activation,
    routing: Routing,
    weights: Weights,
}

/// The gate's and the up projection as one, and then the down projection.
enum Weights {
    /// Chosen on the host.
    Each(Vec<[Linear; 2]>),
    Stacked([DeviceCodes; 2]),
}

impl Kernels {
    pub fn experts(
        &self,
        experts: &[ExpertWeights],
        activation: Activation,
        routing: Routing,
    ) -> Result<Experts> {
        let (count, top_k) = (experts.len(), routing.top_k);
        if count > MAX_EXPERTS || !(1..=count.min(MAX_TOP_K)).contains(&top_k) {
            bail!(
                "cannot choose {top_k} of {count} experts; the most is {MAX_TOP_K} of {MAX_EXPERTS}"
            );
        }
        let (inner, hidden_size) = experts[0].gate.shape();
        let fits = |ExpertWeights { gate, up, down }: &ExpertWeights| {
            [gate, up, down].iter().all(|matrix| matrix.is_whole())
                && [gate.shape(), up.shape()] == [(inner, hidden_size); 2]
                && down.shape() == (hidden_size, inner)
        };
        if inner * hidden_size == 0
            || !experts.iter().all(fits)
            || (routing.scales.as_ref()).is_some_and(|scales| scales.dims() != [count])
        {
            bail!("experts: the weights do not form {count} MLPs of {hidden_size} by {inner}");
        }
        let weights = if let Some(gpu) = self.gpu.as_ref().filter(|_| self.keeps_quantized()) {
            let stack = |parts: Vec<WeightMatrix>| {
                let is_reordered = parts[0].quantized().is_some_and(|it| it.order.is_some());
                if is_reordered || !parts.iter().all(|part| part.is_like(&parts[0])) {
                    bail!(
                        "on a GPU a layer's experts must have one format, with no activation order; choose a checkpoint without desc_act, or add --quantize int4 to the unquantised one"
                    );
                }
                DeviceCodes::new(gpu, &parts, count)
            };
            Weights::Stacked([
                stack(experts.iter().flat_map(|it| [it.gate, it.up]).collect())?,
                stack(experts.iter().map(|it| it.down).collect())?,
            ])
        } else {
            let load = |it: &ExpertWeights| {
                Ok([
                    self.linear(&[it.gate, it.up], None)?,
                    self.linear(&[it.down], None)?,
                ])
            };
            Weights::Each(experts.iter().map(load).collect::<Result<_>>()?)
        };
        Ok(Experts {
            kernels: self.clone(),
            count,
            hidden_size,
            activation,
            routing,
            weights,
        })
    }
}

impl Experts {
    pub fn forward(&self, inputs: &ExpertInputs) -> Result<Tensor> {
        expect_width("experts", inputs.x, self.hidden_size)?;
        let tokens = inputs.x.dim(0)?;
        let (output, gate) = inputs.shared.unzip();
        let widths = [self.count, self.hidden_size, self.hidden_size, 1];
        let others = [Some(inputs.logits), inputs.residual, output, gate];
        if (others.iter().zip(widths))
            .any(|(it, width)| it.is_some_and(|it| it.dims() != [tokens, width]))
        {
            bail!("experts: the logits and what is added do not fit {tokens} tokens");
        }
        match (&self.weights, self.kernels.gpu.as_deref()) {
            (Weights::Stacked(weights), Some(gpu)) => self.on_gpu(gpu, weights, inputs),
            (Weights::Each(experts), _) => self.one_by_one(experts, inputs),
            _ => unreachable!("only a GPU's kernels stack experts"),
        }
    }

    fn gated(&self, gate_up: &Tensor) -> Result<Tensor> {
        let halves = gate_up.chunk(2, 1)?;
        self.kernels.gated(&halves[0], &halves[1], self.activation)
    }

    fn on_gpu(
        &self,
        gpu: &Gpu,
        [gate_up, down]: &[DeviceCodes; 2],
        inputs: &ExpertInputs,
    ) -> Result<Tensor> {
        let Routing { top_k, scales } = &self.routing;
        let routes = gpu.route(inputs.logits, *top_k, scales.as_ref())?;
        let inner = self.gated(&gpu.expert_gemm(inputs.x, gate_up, &routes)?)?;
        gpu.combine(&gpu.expert_gemm(&inner, down, &routes)?, &routes, inputs)
    }

    fn one_by_one(&self, experts: &[[Linear; 2]], inputs: &ExpertInputs) -> Result<Tensor> {
        let (x, device) = (inputs.x.contiguous()?, inputs.x.device());
        let routes = reference::route(inputs.logits, &self.routing)?;
        let mut tokens_of = vec![Vec::new(); self.count];
        for (token, choices) in routes.iter().enumerate() {
            (choices.iter()).for_each(|&(expert, _)| tokens_of[expert].push(token as u32));
        }
        // An expert at a time, so that a token's sum has the same order in any batch.
        let mut sum = Tensor::zeros(x.shape(), DType::F32, device)?;
        let (mut rows, mut outputs) = (Vec::<u32>::new(), Vec::new());
        for (expert, ([gate_up, down], tokens)) in experts.iter().zip(&tokens_of).enumerate() {
            if tokens.is_empty() {
                continue;
            }
            let share = |token: &u32| {
                let choices = routes[*token as usize].iter();
                (choices
                    .filter(|choice| choice.0 == expert)
                    .map(|choice| choice.1))
                .sum::<f32>()
            };
            let shares = Tensor::from_iter(tokens.iter().map(share), device)?.unsqueeze(1)?;
            let its_rows = x.index_select(&Tensor::new(&tokens[..], device)?, 0)?;
            let output = down.forward(&self.gated(&gate_up.forward(&its_rows)?)?)?;
            outputs.push(output.to_dtype(DType::F32)?.broadcast_mul(&shares)?);
            rows.extend(tokens);
        }
        let mut by_token = Vec::from_iter(0..rows.len() as u32);
        by_token.sort_by_key(|&row| rows[row as usize]);
        let (outputs, top_k) = (Tensor::cat(&outputs, 0)?, self.routing.top_k);
        for choice in 0..top_k {
            let its_rows = by_token.iter().copied().skip(choice).step_by(top_k);
            sum = (sum + outputs.index_select(&Tensor::from_iter(its_rows, device)?, 0)?)?;
        }
        let wide = |x: &Tensor| x.to_dtype(DType::F32);
        if let Some((output, gate)) = inputs.shared {
            let gate = reference::activate(&wide(gate)?, Activation::Sigmoid)?;
            sum = (sum + wide(output)?.broadcast_mul(&gate)?)?;
        }
        if let Some(residual) = inputs.residual {
            sum = (sum + wide(residual)?)?;
        }
        sum.to_dtype(x.dtype())
    }
}
