//! Non-maximum suppression (NMS): of the candidates for one object, only the strongest stays.

use crate::types::{Object, PixelBox};

/// The strongest first, without any that overlaps a stronger one by more than `max_overlap`.
pub fn nms(mut objects: Vec<Object>, max_overlap: f32) -> Vec<Object> {
    objects.sort_by(|a, b| b.score.total_cmp(&a.score));
    if max_overlap >= 1.0 {
        return objects;
    }
    let mut kept: Vec<(Object, Extent)> = Vec::new();
    for object in objects {
        let mask = object.mask.as_ref();
        let extent = mask.and_then(|mask| Some((mask.bounds()?, mask.area())));
        let repeats = |(other, theirs): &(Object, Extent)| {
            let overlap = match (mask.zip(extent), other.mask.as_ref().zip(*theirs)) {
                (Some((_, (a, _))), Some((_, (b, _)))) if a.iou(b) == 0.0 => 0.0,
                (Some((a, (_, a_area))), Some((b, (_, b_area)))) => {
                    a.shared_area(b) as f32 / a_area.min(b_area) as f32
                }
                _ => object.bounds.iou(other.bounds),
            };
            overlap > max_overlap
        };
        if !kept.iter().any(repeats) {
            kept.push((object, extent));
        }
    }
    kept.into_iter().map(|(object, _)| object).collect()
}

/// The box around a mask and its area, unless there is no mask or it is empty.
type Extent = Option<(PixelBox, u64)>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Mask;

    fn object(corners: [f32; 4], score: f32, masked: bool) -> Object {
        let [x1, y1, x2, y2] = corners.map(|at| at as u32);
        let inside = |x, y| (x1..x2).contains(&x) && (y1..y2).contains(&y);
        Object {
            bounds: corners.into(),
            score,
            mask: masked.then(|| Mask::from_fn((40, 40), inside)),
        }
    }

    #[test]
    fn a_fragment_of_a_stronger_mask_goes_but_a_small_box_inside_a_large_one_stays() {
        let scores = |masked, most| {
            let objects = vec![
                object([2.0, 2.0, 6.0, 6.0], 0.6, masked),
                object([0.0, 0.0, 20.0, 20.0], 0.9, masked),
                object([1.0, 0.0, 20.0, 20.0], 0.8, masked),
                object([18.0, 0.0, 38.0, 20.0], 0.7, masked),
            ];
            Vec::from_iter(nms(objects, most).iter().map(|object| object.score))
        };
        assert_eq!(scores(true, 0.3), [0.9, 0.7]);
        assert_eq!(scores(false, 0.3), [0.9, 0.7, 0.6]);
        assert_eq!(scores(true, 1.0), [0.9, 0.8, 0.7, 0.6]);
    }
}
