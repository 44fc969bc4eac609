//! Pinhole cameras and how they moved. A camera's X points right, its Y down and its Z forward.

use std::array;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use vlrig_media::draw::{CameraPlace, camera_plot};

use super::{DepthMap, Image};

/// The moves that count as large: in metres, in median depths where there is no scale, and in degrees.
const LARGE_METRES: f64 = 1.0;
const LARGE_SHARE: f64 = 0.25;
const LARGE_TURN: f64 = 10.0;

/// Focal lengths and the principal point, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intrinsics {
    pub fx: f64,
    pub fy: f64,
    pub cx: f64,
    pub cy: f64,
}

impl Intrinsics {
    /// The point in the camera's frame that is seen at (x, y) and whose Z is `depth`.
    pub fn unproject(&self, x: f64, y: f64, depth: f64) -> [f64; 3] {
        [(x - self.cx) / self.fx, (y - self.cy) / self.fy, 1.0].map(|along| along * depth)
    }

    /// Where a point in the camera's frame is seen. It must be in front of the camera.
    pub fn project(&self, [x, y, z]: [f64; 3]) -> [f64; 2] {
        [self.cx + self.fx * x / z, self.cy + self.fy * y / z]
    }

    /// For the picture stretched by these factors.
    pub(crate) fn scaled(&self, across: f64, down: f64) -> Self {
        Self {
            fx: self.fx * across,
            fy: self.fy * down,
            cx: self.cx * across,
            cy: self.cy * down,
        }
    }
}

/// From the world's frame to a camera's: `rotation * point + translation`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    /// Row by row.
    pub rotation: [[f64; 3]; 3],
    pub translation: [f64; 3],
}

fn dot(a: [f64; 3], b: [f64; 3]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

impl Pose {
    /// A camera at `centre` whose axes are the world's turned by a quaternion, of any length.
    pub(crate) fn placed(centre: [f64; 3], [i, j, k, real]: [f64; 4]) -> Self {
        let s = 2.0 / (i * i + j * j + k * k + real * real);
        let rotation = [
            [
                1.0 - s * (j * j + k * k),
                s * (i * j + k * real),
                s * (i * k - j * real),
            ],
            [
                s * (i * j - k * real),
                1.0 - s * (i * i + k * k),
                s * (j * k + i * real),
            ],
            [
                s * (i * k + j * real),
                s * (j * k - i * real),
                1.0 - s * (i * i + j * j),
            ],
        ];
        Self {
            rotation,
            translation: rotation.map(|axis| -dot(axis, centre)),
        }
    }

    /// Where the camera is in the world.
    pub fn centre(&self) -> [f64; 3] {
        self.to_world([0.0; 3])
    }

    pub fn to_world(&self, point: [f64; 3]) -> [f64; 3] {
        let offset = array::from_fn(|axis| point[axis] - self.translation[axis]);
        array::from_fn(|axis| dot(self.rotation.map(|row| row[axis]), offset))
    }

    pub fn to_camera(&self, point: [f64; 3]) -> [f64; 3] {
        array::from_fn(|axis| dot(self.rotation[axis], point) + self.translation[axis])
    }
}

/// Where a camera is and where it looks, as another camera sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Motion {
    pub right: f64,
    pub down: f64,
    pub forward: f64,
    /// In degrees to the right.
    pub yaw: f64,
    /// In degrees downwards.
    pub pitch: f64,
}

impl Motion {
    pub fn between(from: &Pose, to: &Pose) -> Self {
        // The arithmetic would leave rounding errors in place of zeros.
        if from == to {
            return Self::default();
        }
        let [right, down, forward] = from.to_camera(to.centre());
        let [x, y, z] = from.rotation.map(|axis| dot(axis, to.rotation[2]));
        Self {
            right,
            down,
            forward,
            yaw: x.atan2(z).to_degrees(),
            pitch: y.atan2(x.hypot(z)).to_degrees(),
        }
    }
}

#[derive(Clone)]
#[non_exhaustive]
pub struct CameraView {
    /// In the pixels of this view's image.
    pub intrinsics: Intrinsics,
    pub pose: Pose,
    /// From the first view.
    pub motion: Motion,
    /// In the unit of the poses.
    pub depth: DepthMap,
}

/// Views of one scene, in the order given. The world's frame is the model's choice.
#[derive(Clone)]
#[non_exhaustive]
pub struct Trajectory {
    pub views: Vec<CameraView>,
    /// Whether lengths are metres. If not, all share one unknown unit.
    pub metric: bool,
    pub cached: bool,
}

impl Trajectory {
    /// Each later view's motion from the first, with the conventions needed to read it.
    pub fn words(&self) -> String {
        let mut text = String::from(
            "Camera motion from view 1, along view 1's axes: X is right, Y is down and Z is \
             forward; yaw is positive to the right and pitch is positive downwards.",
        );
        let (unit, large) = if self.metric {
            text += " Lengths are in metres.";
            (" m", LARGE_METRES)
        } else {
            let depth = self.scene_depth();
            let _ = write!(
                text,
                " The true scale is unknown: lengths are in units in which view 1's median depth is {depth:.2}."
            );
            (" units", LARGE_SHARE * depth)
        };
        let _ = write!(
            text,
            " * marks a move of at least {large:.2}{unit} or a turn of at least {LARGE_TURN}°."
        );
        for (number, view) in (1..).zip(&self.views).skip(1) {
            let Motion {
                right,
                down,
                forward,
                yaw,
                pitch,
            } = view.motion;
            let moves = [
                ("X", right, ["left", "right"]),
                ("Y", down, ["up", "down"]),
                ("Z", forward, ["backward", "forward"]),
            ];
            let turns = [
                ("yaw", yaw, ["left", "right"]),
                ("pitch", pitch, ["up", "down"]),
            ];
            let _ = write!(
                text,
                "\nView {number}: {}; {}.",
                moves
                    .map(|part| component("moved", part, 2, unit, large))
                    .join(", "),
                turns
                    .map(|part| component("turned", part, 1, "°", LARGE_TURN))
                    .join(", ")
            );
        }
        text
    }

    /// The cameras from above: each view's place, heading and number, and the path between them.
    pub fn plot(&self) -> Image {
        let place = |CameraView { motion, .. }: &CameraView| CameraPlace {
            right: motion.right,
            forward: motion.forward,
            yaw: motion.yaw,
            pitch: motion.pitch,
        };
        let places = Vec::from_iter(self.views.iter().map(place));
        let unit = if self.metric { "m" } else { "relative units" };
        Image::from_pixels(camera_plot(&places, self.scene_depth(), unit))
    }

    /// What moves are large or small beside.
    fn scene_depth(&self) -> f64 {
        let first = self.views.first();
        first.map_or(1.0, |view| view.depth.median().into())
    }
}

/// Such as `moved left (X -1.20 m)*`. What rounds to zero is given no direction.
fn component(
    verb: &str,
    (axis, value, [negative, positive]): (&str, f64, [&str; 2]),
    decimals: usize,
    unit: &str,
    large: f64,
) -> String {
    if value.abs() < 0.5 / 10f64.powi(decimals as i32) {
        return format!("no change in {axis}");
    }
    let direction = if value < 0.0 { negative } else { positive };
    let mark = if value.abs() >= large { "*" } else { "" };
    format!("{verb} {direction} ({axis} {value:+.decimals$}{unit}){mark}")
}

#[cfg(test)]
mod tests {
    use vlrig_media::RgbImage;

    use super::*;
    use crate::types::resample::Interpolation;
    use crate::types::{DepthScale, Image, Plane};

    const LENS: Intrinsics = Intrinsics {
        fx: 500.0,
        fy: 400.0,
        cx: 320.0,
        cy: 240.0,
    };

    /// Turned to the right about Y and then, about its own X, downwards.
    fn camera(centre: [f64; 3], yaw: f64, pitch: f64) -> Pose {
        let [(sy, cy), (sp, cp)] = [yaw, -pitch].map(|angle| (angle.to_radians() / 2.0).sin_cos());
        Pose::placed(
            centre,
            [cy * sp, sy * cp, -sy * sp, cy * cp].map(|part| 3.0 * part),
        )
    }

    /// Each camera is a centre, a yaw and a pitch, and sees a wall 4 away.
    fn trajectory(cameras: &[([f64; 3], f64, f64)], metric: bool) -> Trajectory {
        let poses: Vec<_> = cameras
            .iter()
            .map(|&(centre, yaw, pitch)| camera(centre, yaw, pitch))
            .collect();
        let (image, wall) = (
            Image::from_pixels(RgbImage::new(640, 480)),
            Plane {
                size: (1, 1),
                values: vec![4.0],
            },
        );
        let view = |pose: &Pose| CameraView {
            intrinsics: LENS,
            pose: *pose,
            motion: Motion::between(&poses[0], pose),
            depth: DepthMap::new(
                &image,
                wall.clone(),
                Interpolation::Linear,
                DepthScale::Relative,
            ),
        };
        Trajectory {
            views: poses.iter().map(view).collect(),
            metric,
            cached: false,
        }
    }

    fn assert_close<const N: usize>(found: [f64; N], expected: [f64; N]) {
        let close = found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 1e-9);
        assert!(close, "{found:?} is not {expected:?}");
    }

    #[test]
    fn a_point_seen_in_one_view_is_found_in_another() {
        // The first looks along the world's Z, and the second along its -X.
        let (first, second) = (
            camera([1.0, 0.0, -2.0], 0.0, 0.0),
            camera([7.0, -1.0, 1.0], -90.0, 0.0),
        );
        let seen = LENS.unproject(445.0, 140.0, 4.0);
        assert_close(seen, [1.0, -1.0, 4.0]);
        let point = first.to_world(seen);
        assert_close(point, [2.0, -1.0, 2.0]);
        assert_close(second.to_camera(point), [1.0, 0.0, 5.0]);
        assert_close(LENS.project(second.to_camera(point)), [420.0, 240.0]);
        assert_close(second.to_world([1.0, 0.0, 5.0]), point);
        assert_close(second.centre(), [7.0, -1.0, 1.0]);
    }

    #[test]
    fn motion_is_along_the_first_cameras_axes() {
        // Facing the world's X, the world's Z is on the left.
        let (from, to) = (
            camera([1.0, 2.0, 3.0], 90.0, 0.0),
            camera([4.0, 1.5, 5.0], 120.0, 20.0),
        );
        assert!(to.rotation[2][1] > 0.0, "it looks down");
        let Motion {
            right,
            down,
            forward,
            yaw,
            pitch,
        } = Motion::between(&from, &to);
        assert_close(
            [right, down, forward, yaw, pitch],
            [-2.0, -0.5, 3.0, 30.0, 20.0],
        );
    }

    #[test]
    fn words_give_directions_and_never_metres_without_a_scale() {
        let cameras = [([0.0; 3], 0.0, 0.0), ([-1.2, 0.001, 0.3], 25.0, -4.0)];
        let (metric, relative) = (
            trajectory(&cameras, true).words(),
            trajectory(&cameras, false).words(),
        );
        assert_eq!(
            metric.lines().nth(1).unwrap(),
            "View 2: moved left (X -1.20 m)*, no change in Y, moved forward (Z +0.30 m); \
             turned right (yaw +25.0°)*, turned up (pitch -4.0°)."
        );
        assert!(relative.contains("median depth is 4.00") && relative.contains("(X -1.20 units)*"));
        assert!(!relative.contains("metre") && !relative.contains(" m)"));
    }
}
