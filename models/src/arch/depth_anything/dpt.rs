//! The dense prediction head: four taps of the backbone, fused from coarse to fine into one map.

use candle_core::Tensor;
use vlrig_kernels::{Activation, Kernels};

use super::config::{Layout, NetworkConfig, Output};
use super::{PATCH, TORCH_EPS};
use crate::checkpoint::Weights;
use crate::nn::layers::{ExactLinear, Norm};
use crate::nn::maps::{Conv, Corners, Map, Upconv};
use crate::types::{Result, Size};

enum Rescale {
    Up(Upconv),
    Keep,
    Down(Conv),
}

struct ResidualUnit([Conv; 2]);

impl ResidualUnit {
    fn forward(&self, kernels: &Kernels, x: &Map) -> Result<Map> {
        let rectified = x.with(kernels.clamp(&x.values, 0.0, f32::INFINITY)?);
        let hidden = self.0[0].forward_activated(&rectified, Activation::Relu)?;
        self.0[1].forward_added(&hidden, x)
    }
}

/// One level of the pyramid.
struct Stage {
    project: Conv,
    rescale: Rescale,
    adapt: Conv,
    /// The coarsest level has nothing to be added to, and no such unit.
    lateral: Option<ResidualUnit>,
    refine: ResidualUnit,
    out: Conv,
}

impl Stage {
    /// Level 0 is the finest.
    fn load(weights: &Weights, config: &NetworkConfig, level: usize) -> Result<Self> {
        let (channels, features) = (config.head.channels[level], config.head.features);
        let ([project, rescale, adapt, fusion], [unit, conv, out]) = match config.backbone.layout {
            Layout::Transformers => (
                [
                    format!("neck.reassemble_stage.layers.{level}.projection"),
                    format!("neck.reassemble_stage.layers.{level}.resize"),
                    format!("neck.convs.{level}"),
                    format!("neck.fusion_stage.layers.{}", 3 - level),
                ],
                ["residual_layer", "convolution", "projection"],
            ),
            Layout::Makers => (
                [
                    format!("head.projects.{level}"),
                    format!("head.resize_layers.{level}"),
                    format!("head.scratch.layer{}_rn", level + 1),
                    format!("head.scratch.refinenet{}", level + 1),
                ],
                ["resConfUnit", "conv", "out_conv"],
            ),
        };
        // DA3's second pyramid predicts rays, which the camera decoder makes needless.
        weights.ignore(&format!("{fusion}_aux."));
        let (fusion, same) = (weights.at(fusion), (channels, channels));
        let residual_unit = |number: usize| -> Result<_> {
            let [first, second] = [1, 2].map(|index| {
                let name = format!("{unit}{number}.{conv}{index}");
                Conv::load(&fusion, &name, (features, features), 3, true)
            });
            Ok(ResidualUnit([first?, second?]))
        };
        // transformers saves the coarsest level's lateral unit without ever running it.
        if level == 3 {
            fusion.ignore("residual_layer1.");
        }
        let inputs = config.backbone.tap_size();
        Ok(Self {
            project: Conv::load(weights, &project, (inputs, channels), 1, true)?,
            rescale: match level {
                0 | 1 => Rescale::Up(Upconv::load(weights, &rescale, same, 4 >> level, true)?),
                2 => Rescale::Keep,
                _ => Rescale::Down(Conv::load(weights, &rescale, same, 3, true)?.strided(2)),
            },
            adapt: Conv::load(weights, &adapt, (channels, features), 3, false)?,
            lateral: (level < 3).then(|| residual_unit(1)).transpose()?,
            refine: residual_unit(2)?,
            out: Conv::load(&fusion, out, (features, features), 1, true)?,
        })
    }
}

pub struct Dpt {
    kernels: Kernels,
    /// Only `DualDPT` has this norm, and adds positions to its maps.
    norm: Option<Norm>,
    stages: Vec<Stage>,
    neck: Conv,
    /// Depth's and then, if there is one, the sky's.
    branches: Vec<(Conv, ExactLinear)>,
}

impl Dpt {
    pub fn load(weights: &Weights, config: &NetworkConfig) -> Result<Self> {
        let (head, features, hidden) =
            (weights.at("head"), config.head.features, config.head.hidden);
        let depth = ["scratch.output_conv2.0", "scratch.output_conv2.2"];
        let sky = ["scratch.sky_output_conv2.0", "scratch.sky_output_conv2.2"];
        let (neck, branches, outputs) = match config.head.output {
            Output::Inverse(_) | Output::Bounded(_) => ("conv1", vec![["conv2", "conv3"]], 1),
            Output::WithSky => ("scratch.output_conv1", vec![depth, sky], 1),
            Output::WithConfidence => ("scratch.output_conv1", vec![depth], 2),
        };
        head.ignore("scratch.output_conv1_aux.");
        head.ignore("scratch.output_conv2_aux.");
        let branch = |[first, last]: [&str; 2]| {
            Ok((
                Conv::load(&head, first, (features / 2, hidden), 3, true)?,
                ExactLinear::load(&head.at(last), &[outputs, hidden, 1, 1])?,
            ))
        };
        Ok(Self {
            kernels: weights.kernels.clone(),
            norm: (config.head.output == Output::WithConfidence)
                .then(|| Norm::layer(&head.at("norm"), config.backbone.tap_size(), TORCH_EPS))
                .transpose()?,
            stages: (0..4)
                .map(|level| Stage::load(weights, config, level))
                .collect::<Result<_>>()?,
            neck: Conv::load(&head, neck, (features, features / 2), 3, true)?,
            branches: branches.into_iter().map(branch).collect::<Result<_>>()?,
        })
    }

    /// From one view's taps to each output's value at every pixel, before its activation.
    pub fn forward(&self, taps: &[Tensor], grid: Size) -> Result<Vec<Vec<f32>>> {
        let mut fused = None;
        for (stage, tap) in self.stages.iter().zip(taps).rev() {
            let mut x = self.reassemble(stage, tap, grid)?;
            if let (Some(lateral), Some(coarser)) = (&stage.lateral, &fused) {
                let coarser = Map::bilinear(coarser, x.size, Corners::Aligned)?;
                let lateral = lateral.forward(&self.kernels, &x)?.values;
                x.values = self
                    .kernels
                    .scaled_sum(&lateral, Some(&coarser.values), 1.0)?;
            }
            // The references enlarge first. The two steps commute, and this order is less work.
            fused = Some(
                stage
                    .out
                    .forward(&stage.refine.forward(&self.kernels, &x)?)?,
            );
        }
        let mut x = fused.expect("there are four stages");
        x = x.bilinear((2 * x.size.0, 2 * x.size.1), Corners::Aligned)?;
        x = self.neck.forward(&x)?;
        x = x.bilinear((PATCH * grid.0, PATCH * grid.1), Corners::Aligned)?;
        x = self.placed(x)?;
        let mut outputs = Vec::new();
        for (conv, last) in &self.branches {
            let hidden = conv.forward_activated(&x, Activation::Relu)?;
            outputs.extend(last.forward(&hidden.values)?.t()?.contiguous()?.to_vec2()?);
        }
        Ok(outputs)
    }

    fn reassemble(&self, stage: &Stage, tap: &Tensor, grid: Size) -> Result<Map> {
        let tap = match &self.norm {
            Some(norm) => norm.forward(tap)?,
            None => tap.clone(),
        };
        let x = self.placed(stage.project.forward(&Map::new(tap, grid))?)?;
        stage.adapt.forward(&match &stage.rescale {
            Rescale::Up(upconv) => upconv.forward(&x)?,
            Rescale::Keep => x,
            Rescale::Down(conv) => conv.forward(&x)?,
        })
    }

    /// Adds faint sines and cosines of each pixel's place, measured from the centre in halves of
    /// the diagonal: of x in the first half of the channels, and of y in the second.
    fn placed(&self, x: Map) -> Result<Map> {
        if self.norm.is_none() {
            return Ok(x);
        }
        let ((width, height), channels) = (x.size, x.channels());
        let (diagonal, waves) = ((width as f32).hypot(height as f32), channels / 4);
        let table = |len: usize, half: usize| -> Result<Tensor> {
            let mut values = vec![0.0f32; len * channels];
            for (pixel, row) in values.chunks_mut(channels).enumerate() {
                let place = ((2 * pixel + 1) as f32 - len as f32) / diagonal;
                for wave in 0..waves {
                    let angle = place / 100f32.powf(wave as f32 / waves as f32);
                    row[2 * half * waves + wave] = 0.1 * angle.sin();
                    row[(2 * half + 1) * waves + wave] = 0.1 * angle.cos();
                }
            }
            Ok(
                Tensor::from_vec(values, (len, channels), x.values.device())?
                    .to_dtype(x.values.dtype())?,
            )
        };
        let places = table(height, 1)?
            .unsqueeze(1)?
            .broadcast_add(&table(width, 0)?)?
            .flatten_to(1)?;
        Ok(x.with(self.kernels.scaled_sum(&x.values, Some(&places), 1.0)?))
    }
}
