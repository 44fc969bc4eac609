//! What a network gives for a view, and the arithmetic that turns it into metres.

use serde::{Deserialize, Serialize};

use crate::types::{Intrinsics, Plane, Pose, Size};

/// The focal length, in the network's pixels, at which canonical depth is in metres.
const CANONICAL_FOCAL: f64 = 300.0;
/// In metres.
const MAX_SKY_DEPTH: f32 = 200.0;
/// The makers draw no conclusion from this many pixels or fewer.
const FEW_PIXELS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DepthUnit {
    Inverse,
    Relative,
    /// Metres, once the focal length is known.
    Canonical,
    Metres,
}

impl DepthUnit {
    pub fn has_scale(self) -> bool {
        matches!(self, Self::Canonical | Self::Metres)
    }
}

#[derive(Clone, Copy)]
pub struct Camera {
    pub pose: Pose,
    /// In fractions of the view's width and height, and so the same at every resolution.
    pub lens: Intrinsics,
}

impl Camera {
    pub fn numbers(self) -> [f64; 16] {
        let ([[a, b, c], [d, e, f], [g, h, i]], [x, y, z]) =
            (self.pose.rotation, self.pose.translation);
        let Intrinsics { fx, fy, cx, cy } = self.lens;
        [a, b, c, d, e, f, g, h, i, x, y, z, fx, fy, cx, cy]
    }

    pub fn from_numbers([a, b, c, d, e, f, g, h, i, x, y, z, fx, fy, cx, cy]: [f64; 16]) -> Self {
        Self {
            pose: Pose {
                rotation: [[a, b, c], [d, e, f], [g, h, i]],
                translation: [x, y, z],
            },
            lens: Intrinsics { fx, fy, cx, cy },
        }
    }
}

/// The three maps have one size.
pub struct Estimate {
    pub depth: Plane,
    pub unit: DepthUnit,
    /// From 1 up.
    pub confidence: Option<Vec<f32>>,
    pub sky: Option<Vec<bool>>,
    pub camera: Option<Camera>,
}

impl Estimate {
    pub fn is_finite(&self) -> bool {
        let camera = self.camera.into_iter().flat_map(Camera::numbers);
        let depths = self.depth.values.iter().copied().map(f64::from);
        depths.chain(camera).all(f64::is_finite)
    }

    /// Takes the camera that another network found for this view.
    pub fn calibrate(&mut self, camera: Option<Camera>) {
        if let (DepthUnit::Canonical, Some(camera)) = (self.unit, camera) {
            let (width, height) = self.depth.size;
            let pixels = camera.lens.scaled(width as f64, height as f64);
            self.scale((pixels.fx + pixels.fy) / 2.0 / CANONICAL_FOCAL);
            self.unit = DepthUnit::Metres;
        }
        self.camera = camera;
    }

    fn scale(&mut self, factor: f64) {
        for depth in &mut self.depth.values {
            *depth *= factor as f32;
        }
        if let Some(Camera { pose, .. }) = &mut self.camera {
            pose.translation = pose.translation.map(|offset| offset * factor);
        }
    }

    /// The same view's maps at another size.
    fn resize(&mut self, size: Size) {
        let from = self.depth.size;
        if from == size {
            return;
        }
        let resized = |values| Plane { size: from, values }.resized(size).values;
        self.depth = self.depth.resized(size);
        self.confidence = self.confidence.take().map(resized);
        self.sky = self.sky.take().map(|sky| {
            let shares = resized(sky.into_iter().map(f32::from).collect());
            shares.into_iter().map(|share| share > 0.5).collect()
        });
    }

    /// This estimate of a view's centre, with margins from a separate estimate of the `whole` view
    /// that is scaled to agree with it.
    pub fn surrounded(self, mut whole: Self) -> Self {
        let (inner, outer) = (self.depth.size, whole.depth.size);
        let (left, top) = ((outer.0 - inner.0) / 2, (outer.1 - inner.1) / 2);
        let places = (0..inner.1)
            .flat_map(|y| (0..inner.0).map(move |x| (top + y) * outer.0 + left + x))
            .enumerate();
        let pairs = places
            .clone()
            .map(|(from, to)| (whole.depth.values[to], self.depth.values[from]));
        whole.scale(best_factor(pairs).unwrap_or(1.0));
        let mut confidence = vec![1.0; outer.0 * outer.1];
        for (from, to) in places {
            whole.depth.values[to] = self.depth.values[from];
            confidence[to] = self.confidence.as_ref().map_or(1.0, |inner| inner[from]);
        }
        let camera = self.camera.map(|mut camera| {
            camera.lens.fx *= inner.0 as f64 / outer.0 as f64;
            camera.lens.fy *= inner.1 as f64 / outer.1 as f64;
            camera
        });
        Self {
            unit: self.unit,
            confidence: Some(confidence),
            camera,
            ..whole
        }
    }

    /// The values of `map` at the pixels that are not sky.
    fn on_ground<'a>(&'a self, map: &'a [f32]) -> impl Iterator<Item = f32> {
        let ground = |(pixel, _): &(usize, &f32)| !self.is_sky(*pixel);
        map.iter()
            .enumerate()
            .filter(ground)
            .map(|(_, &value)| value)
    }

    fn is_sky(&self, pixel: usize) -> bool {
        self.sky.as_ref().is_some_and(|sky| sky[pixel])
    }

    fn fill_sky(&mut self, depth: f32) {
        let pixels = self.depth.values.iter_mut().zip(self.sky.iter().flatten());
        for (value, _) in pixels.filter(|(_, is_sky)| **is_sky) {
            *value = depth;
        }
    }

    /// The network's depth for sky means nothing, so the sky is put as far as the farthest ground.
    pub fn settle_sky(&mut self) {
        let ground: Vec<_> = self.on_ground(&self.depth.values).collect();
        if ground.len().min(self.depth.values.len() - ground.len()) > FEW_PIXELS {
            self.fill_sky(quantile(ground, 0.99));
        }
    }
}

/// Scales views of one scene, and their poses, by the one factor that best fits their more
/// confident half to `metric`: an estimate of each view by itself. Where there is too little to
/// fit, as in pictures of sky, they stay relative.
pub fn scale_to_metres(views: &mut [Estimate], metric: Vec<Estimate>) {
    let mut metres = Vec::new();
    for (view, mut metric) in views.iter_mut().zip(metric) {
        metric.calibrate(view.camera);
        metric.resize(view.depth.size);
        if metric.unit != DepthUnit::Metres {
            return;
        }
        view.sky = metric.sky;
        metres.push(metric.depth.values);
    }
    let (mut confidences, mut pairs) = (Vec::new(), Vec::new());
    for (view, metres) in views.iter().zip(&metres) {
        pairs.extend(
            view.on_ground(&view.depth.values)
                .zip(view.on_ground(metres)),
        );
        confidences.extend(view.confidence.iter().flat_map(|map| view.on_ground(map)));
        confidences.resize(pairs.len(), 1.0);
    }
    if pairs.len() <= FEW_PIXELS {
        return;
    }
    let median = quantile(confidences.clone(), 0.5);
    let trusted = pairs
        .iter()
        .zip(confidences)
        .filter(|&(&(depth, metres), confidence)| {
            confidence >= median && depth > 1e-3 && metres > 1e-2
        });
    let Some(factor) = best_factor(trusted.map(|(&pair, _)| pair)) else {
        return;
    };
    let farthest = quantile(pairs.iter().map(|pair| pair.0).collect(), 0.99) * factor as f32;
    for view in views {
        view.scale(factor);
        view.fill_sky(farthest.min(MAX_SKY_DEPTH));
        view.unit = DepthUnit::Metres;
    }
}

/// The factor that takes the first of each pair nearest to the second, by least squares.
fn best_factor(pairs: impl Iterator<Item = (f32, f32)>) -> Option<f64> {
    let (products, squares) = pairs.fold((0.0, 0.0), |(products, squares), (from, to)| {
        let from = f64::from(from);
        (products + from * f64::from(to), squares + from * from)
    });
    (squares > 0.0).then(|| products / squares)
}

/// As torch's, of at least one value. The makers take it of a random sample; this is of them all.
fn quantile(mut values: Vec<f32>, share: f64) -> f32 {
    let rank = share * (values.len() - 1) as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by(rank as usize, f32::total_cmp);
    let above = rest.iter().copied().reduce(f32::min).unwrap_or(below);
    below + (above - below) * rank.fract() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = (20, 10);
    const FOCAL: f64 = 450.0;

    /// In metres: a slope, under two rows of sky.
    fn truth(pixel: usize) -> f32 {
        9.0 - 0.03 * pixel as f32
    }

    fn estimate(unit: DepthUnit, depth: impl Fn(usize) -> f32) -> Estimate {
        let values = (0..SIZE.0 * SIZE.1).map(depth).collect();
        Estimate {
            depth: Plane { size: SIZE, values },
            unit,
            confidence: None,
            sky: None,
            camera: None,
        }
    }

    /// A view in units of 4 m from 2 m to the right. It is wrong, and knows it, in every third pixel.
    fn relative() -> Estimate {
        let wrong = |pixel: usize| pixel.is_multiple_of(3);
        let depth = |pixel| {
            if wrong(pixel) {
                0.1
            } else {
                truth(pixel) / 4.0
            }
        };
        let confidence = (0..200).map(|pixel| if wrong(pixel) { 1.0 } else { 5.0 });
        let lens = Intrinsics {
            fx: FOCAL / 20.0,
            fy: FOCAL / 10.0,
            cx: 0.5,
            cy: 0.5,
        };
        let pose = Pose::placed([0.5, 0.0, 0.0], [0.0, 0.6, 0.0, 0.8]);
        Estimate {
            confidence: Some(confidence.collect()),
            camera: Some(Camera { pose, lens }),
            ..estimate(DepthUnit::Relative, depth)
        }
    }

    fn canonical(sky_pixels: usize) -> Estimate {
        let depth = |pixel| match pixel < sky_pixels {
            true => 0.2,
            false => truth(pixel) * (CANONICAL_FOCAL / FOCAL) as f32,
        };
        Estimate {
            sky: Some((0..200).map(|pixel| pixel < sky_pixels).collect()),
            ..estimate(DepthUnit::Canonical, depth)
        }
    }

    #[test]
    fn a_known_scale_is_recovered_in_spite_of_sky_and_doubtful_pixels() {
        let mut views = [relative()];
        scale_to_metres(&mut views, vec![canonical(40)]);
        let [view] = views;
        assert!(view.unit == DepthUnit::Metres);
        let [x, y, z] = view.camera.unwrap().pose.centre();
        assert!((x - 2.0).abs().max(y.hypot(z)) < 1e-5, "{x} {y} {z}");
        assert!((view.depth.values[100] - truth(100)).abs() < 1e-5);
        assert!(
            (view.depth.values[0] - truth(40)).abs() < 0.1,
            "the sky is farthest"
        );
    }

    #[test]
    fn a_picture_of_sky_stays_relative() {
        let mut views = [relative()];
        scale_to_metres(&mut views, vec![canonical(195)]);
        assert!(
            views[0].unit == DepthUnit::Relative
                && views[0].depth.values == relative().depth.values
        );
    }
}
