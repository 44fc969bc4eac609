//! Takes the views of a scene through one depth model.

use std::sync::Arc;

use image::imageops;
use vlrig_kernels::Kernels;
use vlrig_media::RgbImage;

use crate::arch::depth::{DepthFamily, DepthNetwork, Estimate};
use crate::checkpoint::Weights;
use crate::engine::{ModelHandle, Network, unbatch};
use crate::nn::patches::Staged;
use crate::pipelines::context::{Context, Opened};
use crate::registry;
use crate::types::{Error, Image, Result, Role, Stage};

pub type DepthModel = Opened<ModelHandle<DepthPasses>>;

/// How the engine batches a depth family's passes.
pub struct DepthPasses(Box<dyn DepthFamily>);

/// Views of one scene, which have one size.
pub struct Views {
    staged: Staged,
    /// Whether they are for a nested model's second network.
    metric: bool,
}

impl Network for DepthPasses {
    type Model = Box<dyn DepthNetwork>;
    type Input = Views;
    type Output = Vec<Estimate>;

    fn load(&self, weights: &Weights, _: usize) -> Result<Self::Model> {
        let network = self.0.load(weights)?;
        weights.expect_all_used().map(|()| network)
    }

    /// The head takes a view at a time, and needs several times the backbone's memory for it.
    fn tokens(&self, views: &Views) -> usize {
        let (all, one) = (
            views.staged.patches(),
            views.staged.patches() / views.staged.inputs(),
        );
        one + (all - one) / 2
    }

    /// A backbone that attends across views would mix the scenes.
    fn can_batch(&self, first: &Views, other: &Views) -> bool {
        (first.metric, first.staged.grid()) == (other.metric, other.staged.grid())
            && !self.0.mixes_views(first.metric)
    }

    fn forward(
        &self,
        network: &Self::Model,
        inputs: &[&Views],
        kernels: &Kernels,
    ) -> Result<Vec<Vec<Estimate>>> {
        let staged = || inputs.iter().map(|views| &views.staged);
        let patches = Staged::upload(staged(), kernels)?;
        let estimates = network.forward(&patches, inputs[0].metric)?;
        Ok(unbatch(estimates, staged().map(Staged::inputs)))
    }
}

impl DepthModel {
    pub fn open(context: &Context, role: Role) -> Result<Arc<Self>> {
        context.model(role, |checkpoint, grant| {
            let passes = DepthPasses(registry::open_depth_model(checkpoint)?);
            let stage: Stage = |stage| &mut stage.perceive;
            Ok(ModelHandle::start(
                &context.worker,
                passes,
                checkpoint,
                grant,
                stage,
            ))
        })
    }

    pub fn family(&self) -> &dyn DepthFamily {
        &*self.model.0
    }

    pub fn estimate(&self, context: &Context, image: &Image) -> Result<Estimate> {
        let mut views = self.estimate_jointly(context, std::slice::from_ref(image))?;
        Ok(views.swap_remove(0))
    }

    /// Views of one scene. Each estimate covers the whole of its picture.
    ///
    /// The networks were trained on views of one size, so the makers cut all views to the centre
    /// that they share, and so do we. A view that loses its margins is also run alone, to fill them.
    pub fn estimate_jointly(&self, context: &Context, images: &[Image]) -> Result<Vec<Estimate>> {
        let side = context.settings.protocol.depth_side;
        let frames = self.model.prepare(|_| self.family().resize(images, side))?;
        let (width, height) = shared_centre(images, &frames)?;
        let centre = |frame: &RgbImage| {
            let (left, top) = ((frame.width() - width) / 2, (frame.height() - height) / 2);
            imageops::crop_imm(frame, left, top, width, height).to_image()
        };
        let centres = self.predict(context, &frames.iter().map(centre).collect::<Vec<_>>())?;
        let complete = |(centre, frame): (Estimate, RgbImage)| {
            if frame.dimensions() == (width, height) {
                return Ok(centre);
            }
            Ok(centre.surrounded(self.predict(context, &[frame])?.swap_remove(0)))
        };
        centres.into_iter().zip(frames).map(complete).collect()
    }

    /// `frames` have one size, in whole patches.
    fn predict(&self, context: &Context, frames: &[RgbImage]) -> Result<Vec<Estimate>> {
        let mut views = self.run(context, frames, false)?;
        let alone = |frame| Ok(self.run(context, frame, true)?.swap_remove(0));
        let metric = self
            .family()
            .has_metric_network()
            .then(|| frames.chunks(1).map(alone).collect::<Result<_>>());
        self.family().postprocess(&mut views, metric.transpose()?);
        Ok(views)
    }

    fn run(&self, context: &Context, frames: &[RgbImage], metric: bool) -> Result<Vec<Estimate>> {
        let staged = self.model.prepare(|cpu| -> Result<_> {
            let mut staged = Staged::default();
            for frame in frames {
                staged.add(self.family().pixels(frame), cpu)?;
            }
            Ok(staged)
        })?;
        let pending = self.model.submit(Views { staged, metric });
        let views = pending.wait(&context.cancellation)?;
        if !views.iter().all(Estimate::is_finite) {
            return Err(Error::Checkpoint(format!(
                "{}: the model gave numbers that are not finite; download or copy its weights again",
                self.checkpoint.name
            )));
        }
        Ok(views)
    }
}

/// The largest size that fits in every frame, if that leaves at least a quarter of each.
fn shared_centre(images: &[Image], frames: &[RgbImage]) -> Result<(u32, u32)> {
    let (width, height) = frames.iter().fold((u32::MAX, u32::MAX), |least, frame| {
        (least.0.min(frame.width()), least.1.min(frame.height()))
    });
    let too_large = |frame: &RgbImage| frame.width() * frame.height() > 4 * width * height;
    let Some(view) = frames.iter().position(too_large) else {
        return Ok((width, height));
    };
    let shared = |other: &usize| {
        let (ours, theirs) = (&frames[view], &frames[*other]);
        ours.width().min(theirs.width()) * ours.height().min(theirs.height())
    };
    let least_alike = (0..frames.len()).min_by_key(shared).unwrap_or(view);
    let [first, second] = [view, least_alike].map(|view| {
        let (width, height) = images[view].size();
        format!("view {} is {width}x{height}", view + 1)
    });
    Err(Error::Request(format!(
        "{first} and {second}, so less than a quarter of the former fits all views; give pictures of like shape"
    )))
}
