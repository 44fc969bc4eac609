//! Measuring a rendered scene whose cameras and sizes are known: a crate on a floor, before a wall.

use std::array::from_fn;

use vlrig_media::RgbImage;
use vlrig_models::{DepthMap, DepthScale, Image, Intrinsics, Motion, Palette, Pose};

type Point = [f64; 3];

const SIZE: (usize, usize) = (320, 240);
/// Off centre and with oblong pixels, so that no two of its numbers can be exchanged unnoticed.
const LENS: Intrinsics = Intrinsics {
    fx: 290.0,
    fy: 260.0,
    cx: 151.0,
    cy: 128.0,
};
/// The least and greatest corners of the floor, the wall and the crate, in metres. Y points down.
const SOLIDS: [[Point; 2]; 3] = [
    [[-999.0, 1.5, -999.0], [999.0, 2.0, 999.0]],
    [[-999.0, -999.0, 60.0], [999.0, 2.0, 61.0]],
    [[-0.6, 0.5, 4.0], [0.6, 1.5, 4.8]],
];

/// A camera that turned `yaw` degrees to the right and then `pitch` degrees down.
struct Camera {
    centre: Point,
    yaw: f64,
    pitch: f64,
}

const FIRST: Camera = Camera {
    centre: [0.0; 3],
    yaw: 0.0,
    pitch: 0.0,
};
const SECOND: Camera = Camera {
    centre: [2.0, -0.8, 1.0],
    yaw: -30.0,
    pitch: 20.0,
};

impl Camera {
    /// Right, down and forward, in the world.
    fn axes(&self) -> [Point; 3] {
        let [(sy, cy), (sp, cp)] = [self.yaw, self.pitch].map(|angle| angle.to_radians().sin_cos());
        [
            [cy, 0.0, -sy],
            [-sy * sp, cp, -cy * sp],
            [sy * cp, sp, cy * cp],
        ]
    }

    fn pose(&self) -> Pose {
        let rotation = self.axes();
        let offset = |axis: Point| -(0..3).map(|at| axis[at] * self.centre[at]).sum::<f64>();
        Pose {
            rotation,
            translation: rotation.map(offset),
        }
    }

    /// How far along its axis the nearest solid is, at a point of its picture.
    fn trace(&self, x: f64, y: f64) -> f64 {
        let [right, down, forward] = self.axes();
        let (u, v) = ((x - LENS.cx) / LENS.fx, (y - LENS.cy) / LENS.fy);
        let ray: Point = from_fn(|axis| u * right[axis] + v * down[axis] + forward[axis]);
        let hit = |corners: [Point; 2]| {
            let (enter, leave) = (0..3).fold((0.0, f64::MAX), |(enter, leave), axis| {
                let [a, b] = corners.map(|corner| (corner[axis] - self.centre[axis]) / ray[axis]);
                (a.min(b).max(enter), a.max(b).min(leave))
            });
            (enter < leave).then_some(enter)
        };
        SOLIDS.into_iter().filter_map(hit).reduce(f64::min).unwrap()
    }

    /// At half the picture's resolution, as a model's map is at another than its picture's.
    fn depth(&self) -> DepthMap {
        let (width, height) = (SIZE.0 / 2, SIZE.1 / 2);
        let centre = |cell: usize| 2.0 * cell as f64 + 1.0;
        let cells =
            (0..width * height).map(|at| self.trace(centre(at % width), centre(at / width)));
        let values = cells.map(|depth| depth as f32).collect();
        DepthMap::from_values(
            &blank(),
            values,
            (width, height),
            DepthScale::Metres,
            Some(LENS),
        )
        .unwrap()
    }
}

fn blank() -> Image {
    Image::from_pixels(RgbImage::new(SIZE.0 as u32, SIZE.1 as u32))
}

fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1]).hypot(a[2] - b[2])
}

fn lift(map: &DepthMap, [x, y]: [f64; 2]) -> Point {
    let depth = map.at(x as f32, y as f32);
    map.intrinsics().unwrap().unproject(x, y, depth.into())
}

#[test]
fn two_views_find_the_same_points_to_a_millimetre() {
    // On the crate's front and on the floor.
    let marks = [[-0.5, 0.6, 4.0], [0.5, 1.4, 4.0], [1.0, 1.5, 3.7]];
    for camera in [FIRST, SECOND] {
        let (map, pose) = (camera.depth(), camera.pose());
        assert!(distance(pose.centre(), camera.centre) < 1e-12);
        for mark in marks {
            let pixel = LENS.project(pose.to_camera(mark));
            let found = pose.to_world(lift(&map, pixel));
            assert!(distance(found, mark) < 1e-3, "{found:?} is not {mark:?}");
        }
    }
    // From 4 m, a metre is 72.5 pixels wide and 65 high.
    let map = FIRST.depth();
    let [a, b] = [[114.75, 167.0], [187.25, 219.0]].map(|pixel| lift(&map, pixel));
    assert!((distance(a, b) - 1f64.hypot(0.8)).abs() < 1e-6);
}

#[test]
fn motion_is_what_the_camera_did() {
    let Motion {
        right,
        down,
        forward,
        yaw,
        pitch,
    } = Motion::between(&FIRST.pose(), &SECOND.pose());
    assert!(distance([right, down, forward], SECOND.centre) < 1e-12);
    assert!((yaw - SECOND.yaw).hypot(pitch - SECOND.pitch) < 1e-9);
}

#[test]
fn a_far_wall_leaves_colours_for_what_is_near_and_a_hole_is_dark() {
    let grey = |map: DepthMap| map.picture(Palette::Grey).unwrap().pixels().unwrap();
    let picture = grey(FIRST.depth());
    // The wall, the floor at about 8 m, the crate at 4 m, and the floor at 3.5 m.
    let levels = [(20, 20), (20, 176), (151, 190), (20, 239)].map(|at| picture[at][0]);
    assert!(levels[0] == 0 && levels[3] == 255, "{levels:?}");
    assert!(levels[2] > levels[1] + 50 && levels[2] < 250, "{levels:?}");

    let strip = Image::from_pixels(RgbImage::new(4, 1));
    let map = |values: [f32; 4]| {
        DepthMap::from_values(&strip, values.into(), (4, 1), DepthScale::Metres, None)
    };
    let row = |values| Vec::from_iter(grey(map(values).unwrap()).pixels().map(|pixel| pixel[0]));
    assert_eq!(row([0.0, 1.0, 2.0, 8.0]), [0, 255, 170, 0]);
    assert_eq!(row([3.0, 3.000001, 3.0, 3.0]), [128; 4]);
}

#[test]
fn values_that_make_no_map_are_refused() {
    let blurred = Intrinsics { fy: 0.0, ..LENS };
    for (values, size, lens, words) in [
        (
            vec![1.0; 5],
            (3, 2),
            None,
            "5 values do not make a depth map of 3 x 2",
        ),
        (vec![], (0, 0), None, "0 values"),
        (vec![1.0; 2], (usize::MAX / 2 + 2, 2), None, "2 values"),
        (
            vec![1.0, 1.0, f32::NAN, 1.0],
            (2, 2),
            None,
            "column 0, row 1 is NaN",
        ),
        (vec![f32::INFINITY], (1, 1), None, "is inf"),
        (vec![1.0], (1, 1), Some(blurred), "fy: 0.0"),
    ] {
        let made = DepthMap::from_values(&blank(), values, size, DepthScale::Metres, lens);
        let error = made.err().expect("it is refused");
        assert!(
            error.is_request_fault() && error.to_string().contains(words),
            "{error}"
        );
    }
}
