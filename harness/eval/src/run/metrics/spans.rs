//! The figures that are published beside a score of spans.

use crate::dataset::Scorer;
use crate::run::plan::Entry;
use crate::run::record::ItemResult;
use crate::scoring::span::Overlap;
use crate::stats::mean;

pub fn metrics(
    scorer: Scorer,
    scored: &[(&Entry, &ItemResult, f64)],
) -> Vec<(&'static str, Option<f64>)> {
    let overlaps = Vec::from_iter(
        scored
            .iter()
            .map(|(entry, result, _)| entry.question.overlap(result.span)),
    );
    let of = |value: fn(&Overlap) -> f64| mean(overlaps.iter().map(value));
    let mut metrics = vec![
        ("iou_0.3", of(|it| f64::from(it.iou >= 0.3))),
        ("iou_0.5", of(|it| f64::from(it.iou >= 0.5))),
    ];
    if scorer == Scorer::Span {
        metrics.push(("iou_0.7", of(|it| f64::from(it.iou >= 0.7))));
        return metrics;
    }
    let right = scored
        .iter()
        .map(|(entry, result, _)| entry.question.score(result.prediction.as_ref()));
    metrics.extend([
        ("accuracy", mean(right)),
        ("mean_iou", of(|it| it.iou)),
        ("mean_iop", of(|it| it.iop)),
        ("iop_0.3", of(|it| f64::from(it.iop >= 0.3))),
        ("iop_0.5", of(|it| f64::from(it.iop >= 0.5))),
    ]);
    metrics
}
