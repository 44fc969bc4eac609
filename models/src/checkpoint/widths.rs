//! How many bits a quantised decoder's weights take in memory, for the memory plan.

use vlrig_kernels::QuantFormat;

use super::weight_files::Entry;
use super::{Checkpoint, WeightFiles, names};
use crate::types::Quantize;

/// For each weight, with its share of the scales.
pub struct Widths {
    /// The mean over the decoder's layers.
    pub layers: f64,
    /// For the value projections among those, where the mean does not cover them.
    pub values: f64,
    pub head: f64,
}

impl Checkpoint {
    /// By `files` if it has them, or else by its config; `None` if nothing is quantised. A weight
    /// that is not takes `plain` bits, and one that an adapter changes takes `adapted`.
    pub fn widths(
        &self,
        files: Option<&WeightFiles>,
        quantize: Quantize,
        (plain, adapted): (f64, f64),
    ) -> Option<Widths> {
        let Some(files) = files else {
            let stored = self.scheme().ok().flatten().map(|scheme| scheme.format());
            let least = |formats: [Option<QuantFormat>; 2]| {
                let bits = formats
                    .into_iter()
                    .flatten()
                    .map(QuantFormat::bits_per_weight);
                bits.fold(plain, f64::min)
            };
            return stored.or(quantize.format()).map(|_| Widths {
                layers: least([stored, quantize.format()]),
                values: least([stored, quantize.wide_format()]),
                head: least([None, quantize.wide_format()]),
            });
        };
        let bits = |name: &str, entry: &Entry| match files.loaded_format(name, entry) {
            Some(format) => format.bits_per_weight(),
            None if entry.is_adapted() => adapted,
            None => plain,
        };
        let (mut total, mut count) = (0.0, 0.0);
        for (name, entry) in files.tensors.iter().filter(|it| names::is_in_layers(it.0)) {
            count += entry.elements() as f64;
            total += entry.elements() as f64 * bits(name, entry);
        }
        let (table, head) = files.table_and_head()?;
        let head = [head, table].map(|name| files.tensors.get_key_value(name));
        let (name, head) = head.into_iter().flatten().next()?;
        (files.is_quantized() && count > 0.0).then(|| Widths {
            layers: total / count,
            values: total / count,
            head: bits(name, head),
        })
    }
}
