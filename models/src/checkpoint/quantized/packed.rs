//! A quantised weight, put together from the tensors that hold its codes, scales and zero points.

use std::collections::BTreeMap;

use safetensors::Dtype;
use vlrig_kernels::{Code, QuantFormat, QuantizedMatrix, Scale};

use super::scheme::{Method, Scheme};
use crate::checkpoint::part::Part;
use crate::types::{Error, Result, first_line};

/// Which nibble of a word has each of AWQ's eight outputs.
const AWQ_NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
/// The endings of the tensors that quantise activations or the KV cache.
const UNUSED: [&str; 9] = [
    ".input_scale",
    ".input_scale_ub",
    ".input_zero_point",
    ".output_scale",
    "activation_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// A signed integer or an FP8 value in each byte.
    Bytes,
    /// Each row's codes end to end, and the zero points likewise down each column.
    Rows,
    /// As `Rows` once transposed, but for the order of the zero points.
    Gptq { lowers_zeros: bool },
    /// Eight outputs to a word.
    Awq,
}

/// All its parts are turned so that rows are outputs.
#[derive(Clone)]
pub struct Packed {
    /// A stack of experts has one more dimension.
    pub shape: Vec<usize>,
    pub format: QuantFormat,
    layout: Layout,
    bits: usize,
    /// How many outputs and inputs share a scale, and how many scales each matrix has of each.
    span: [usize; 2],
    grid: [usize; 2],
    codes: Part,
    scales: Part,
    zeros: Option<Part>,
    /// Each input's group.
    groups: Option<Part>,
}

/// Takes the tensors of each quantised weight out of `parts`, and gives the weights by name.
pub fn gather(
    parts: &mut BTreeMap<String, Part>,
    scheme: &Scheme,
) -> Result<Vec<(String, Packed)>> {
    parts.retain(|name, _| !UNUSED.iter().any(|ending| name.ends_with(ending)));
    let is_codes = |(name, part): &(&String, &Part)| {
        name.ends_with(".qweight")
            || name.ends_with(".weight_packed")
            || is_bytes(part) && !name.ends_with("_zero_point")
    };
    let names = Vec::from_iter(parts.iter().filter(is_codes).map(|(name, _)| name.clone()));
    let mut weights = Vec::new();
    for name in names {
        let Some(codes) = parts.remove(&name) else {
            continue;
        };
        let mut take = |name: String| parts.remove(&name);
        weights.push(match name.strip_suffix("qweight") {
            Some(module) => {
                let others = ["scales", "qzeros", "g_idx"].map(|it| take(format!("{module}{it}")));
                (
                    format!("{module}weight"),
                    Packed::by_input(codes, others, scheme)?,
                )
            }
            None => {
                let name = name.strip_suffix("_packed").unwrap_or(&name);
                let scales = take(format!("{name}_scale")).or(take(format!("{name}_scale_inv")));
                let others =
                    ["zero_point", "g_idx", "shape"].map(|it| take(format!("{name}_{it}")));
                (
                    name.into(),
                    Packed::by_output(codes, scales, others, scheme)?,
                )
            }
        });
    }
    Ok(weights)
}

fn is_bytes(part: &Part) -> bool {
    [Dtype::F8_E4M3, Dtype::I8].contains(&part.dtype)
}

fn misfit(codes: &Part, what: impl std::fmt::Display) -> Error {
    let cause = format!("the quantised tensor {} {what}", codes.key);
    Error::damaged(codes.file.path(), cause)
}

impl Packed {
    /// AWQ and GPTQ, whose rows are inputs.
    fn by_input(codes: Part, others: [Option<Part>; 3], scheme: &Scheme) -> Result<Self> {
        let [Some(scales), Some(zeros), groups] = others else {
            return Err(misfit(&codes, "lacks its scales or its qzeros"));
        };
        let [codes, scales] = [codes, scales].map(Part::transposed);
        let (&[_, words], &[outputs @ (1..), _], &[_, zero_words]) =
            (&codes.shape[..], &scales.shape[..], &zeros.shape[..])
        else {
            return Err(misfit(&codes, "or its scales are not a matrix"));
        };
        let bits = (32 * zero_words / outputs).max(1);
        let (layout, inputs) = match scheme.method {
            Method::Awq if bits == 4 => (Layout::Awq, words),
            Method::Gptq { lowers_zeros } => (Layout::Gptq { lowers_zeros }, 32 * words / bits),
            _ => return Err(misfit(&codes, "is not of the method in config.json")),
        };
        let shape = vec![outputs, inputs];
        Self::new(
            (layout, bits, shape),
            codes,
            (scales, Some(zeros), groups),
            scheme,
        )
    }

    /// FP8 and compressed-tensors.
    fn by_output(
        codes: Part,
        scales: Option<Part>,
        [zeros, groups, shape]: [Option<Part>; 3],
        scheme: &Scheme,
    ) -> Result<Self> {
        let scales = scales.ok_or_else(|| misfit(&codes, "lacks its scales"))?;
        let kind = if codes.dtype == Dtype::I32 {
            let shape = shape.ok_or_else(|| misfit(&codes, "lacks its weight_shape"))?;
            let sizes = shape.integers()?.into_iter().map(|it| it as u32 as usize);
            let shape = Vec::from_iter(sizes);
            let fits = |bits: &usize| {
                shape.last().map(|inputs| (inputs * bits).div_ceil(32))
                    == codes.shape.last().copied()
            };
            let named = scheme
                .bits
                .iter()
                .copied()
                .filter(|bits| *bits <= 8)
                .find(fits);
            let bits =
                named.ok_or_else(|| misfit(&codes, "does not have the bits in config.json"))?;
            (Layout::Rows, bits, shape)
        } else {
            (Layout::Bytes, 8, codes.shape.clone())
        };
        // FP8 has no zero points, though some tools store zeros for them.
        let zeros = zeros.filter(|_| codes.dtype != Dtype::F8_E4M3);
        Self::new(kind, codes, (scales, zeros, groups), scheme)
    }

    fn new(
        (layout, bits, shape): (Layout, usize, Vec<usize>),
        codes: Part,
        (scales, zeros, groups): (Part, Option<Part>, Option<Part>),
        scheme: &Scheme,
    ) -> Result<Self> {
        let wrong = |what: &str, part: &Part| {
            let (key, found) = (&part.key, &part.shape);
            let whose = format!("has {shape:?} weights of {bits} bits");
            misfit(
                &codes,
                format!("{whose}, which its {what} {key} of {found:?} does not fit"),
            )
        };
        let (stack, outputs, inputs) = match shape[..] {
            [outputs @ (1..), inputs @ (1..)] => (&shape[..0], outputs, inputs),
            [(1..), outputs @ (1..), inputs @ (1..)] => (&shape[..1], outputs, inputs),
            _ => return Err(misfit(&codes, "is not a matrix")),
        };
        let has = |part: &Part, dtype, last: [usize; 2]| {
            part.dtype == dtype && part.shape == [stack, &last].concat()
        };
        let words = |count: usize| (count * bits).div_ceil(32);
        let fits = match layout {
            Layout::Bytes => is_bytes(&codes),
            Layout::Awq => {
                outputs.is_multiple_of(8) && has(&codes, Dtype::I32, [outputs / 8, inputs])
            }
            _ => has(&codes, Dtype::I32, [outputs, words(inputs)]),
        };
        if !fits || !(2..=8).contains(&bits) {
            return Err(wrong("tensor", &codes));
        }

        let grid = match scales.shape.strip_prefix(stack) {
            Some([]) => [1, 1],
            Some(&[rows]) => [rows, 1],
            Some(&[rows, columns]) => [rows, columns],
            _ => return Err(wrong("scale", &scales)),
        };
        // The config's span comes first, since the last block of a ragged matrix is short.
        let span = |length: usize, count: usize| {
            let named = scheme.spans.iter().copied().filter(|_| count > 1);
            let even = length.checked_div(count).filter(|it| it * count == length);
            named
                .chain(even)
                .find(|span| length.div_ceil(*span) == count)
        };
        let (Some(rows), Some(columns)) = (span(outputs, grid[0]), span(inputs, grid[1])) else {
            return Err(wrong("scale", &scales));
        };
        let fits = |zeros: &Part| match layout {
            Layout::Bytes => zeros.dtype == Dtype::I8 && zeros.shape == scales.shape,
            Layout::Rows => stack.is_empty() && has(zeros, Dtype::I32, [words(grid[0]), grid[1]]),
            _ => has(zeros, Dtype::I32, [grid[1], words(outputs)]),
        };
        if let Some(zeros) = zeros.as_ref().filter(|zeros| !fits(zeros)) {
            return Err(wrong("zero point", zeros));
        }
        if let Some(groups) = groups.as_ref().filter(|groups| groups.shape != [inputs]) {
            return Err(wrong("group index", groups));
        }
        let code = match codes.dtype {
            Dtype::F8_E4M3 => Code::Fp8,
            _ => Code::of_bits(bits),
        };
        let format = QuantFormat::with_span(code, columns, inputs, zeros.is_some());
        let format = format.ok_or_else(|| {
            Error::Checkpoint(format!(
                "{}: {} has a scale for every {columns} inputs, which is not supported; quantise it with a group size that is a multiple of 16",
                codes.file.path().display(),
                codes.key
            ))
        })?;
        Ok(Self {
            format,
            layout,
            bits,
            span: [rows, columns],
            grid,
            zeros: match layout {
                Layout::Rows => zeros.map(Part::transposed),
                _ => zeros,
            },
            shape,
            codes,
            scales,
            groups,
        })
    }

    pub fn read(&self) -> Result<QuantizedMatrix> {
        let (outputs, inputs) = (
            self.shape[self.shape.len() - 2],
            self.shape[self.shape.len() - 1],
        );
        let (bytes, scales) = (self.codes.bytes()?, self.scales.stored()?.floats());
        let (zeros, order) = (self.zero_points()?, self.order(inputs)?);
        let (format, row_bytes) = (self.format, 4 * (inputs * self.bits).div_ceil(32));
        let zero = format.code.zero();
        let raise = zero.saturating_sub(1 << (self.bits - 1));
        let fill = |row: usize, codes: &mut [u8], groups: &mut [Scale]| {
            match self.layout {
                Layout::Bytes => {
                    let stored = &bytes[row * inputs..];
                    // This adds 128 to a signed integer, and leaves FP8 as it is.
                    (codes.iter_mut().zip(stored)).for_each(|(to, it)| *to = it ^ zero);
                }
                Layout::Awq => {
                    let words = bytes[row / 8 * 4 * inputs..].as_chunks().0;
                    for (code, word) in codes.iter_mut().zip(words) {
                        *code =
                            (u32::from_le_bytes(*word) >> (4 * AWQ_NIBBLES[row % 8])) as u8 & 15;
                    }
                }
                _ => {
                    unpack(&bytes[row * row_bytes..][..row_bytes], self.bits, codes);
                    codes.iter_mut().for_each(|code| *code += raise);
                }
            }
            if let Some(order) = &order {
                let stored = codes.to_vec();
                (codes.iter_mut().zip(order)).for_each(|(code, at)| *code = stored[*at as usize]);
            }
            let first =
                (row / outputs * self.grid[0] + row % outputs / self.span[0]) * self.grid[1];
            for (index, group) in groups.iter_mut().enumerate() {
                let at = first + index * format.group_size / self.span[1];
                *group = Scale::new(scales[at], zeros.get(at).map_or(0.0, |it| -it * scales[at]));
            }
        };
        let rows = self.shape.iter().product::<usize>() / inputs;
        let matrix = QuantizedMatrix::from_rows(format, (rows, inputs), fill);
        match order {
            Some(order) => matrix.and_then(|matrix| matrix.with_order(order)),
            None => matrix,
        }
        .map_err(|error| misfit(&self.codes, format!("is damaged: {}", first_line(&error))))
    }

    /// In the order of the scales, and counted from the middle of the codes' range.
    fn zero_points(&self) -> Result<Vec<f32>> {
        let Some(part) = &self.zeros else {
            return Ok(Vec::new());
        };
        if self.layout == Layout::Bytes {
            return Ok(part.integers()?.into_iter().map(|it| it as f32).collect());
        }
        let ([rows, groups], mut bytes) = (self.grid, part.bytes()?.to_vec());
        if self.layout == (Layout::Gptq { lowers_zeros: true }) && 32 % self.bits == 0 {
            // They were lowered a word at a time, so a zero borrowed from its neighbour.
            let ones = u32::MAX / ((1 << self.bits) - 1);
            for word in bytes.as_chunks_mut().0 {
                *word = u32::from_le_bytes(*word).wrapping_add(ones).to_le_bytes();
            }
        }
        let raise = self.layout == (Layout::Gptq { lowers_zeros: true }) && 32 % self.bits != 0;
        let (mut zeros, mut stored) = (vec![0.0; rows * groups], vec![0; rows]);
        for (group, bytes) in bytes.chunks(bytes.len() / groups).enumerate() {
            unpack(bytes, self.bits, &mut stored);
            for row in 0..rows {
                let at = match self.layout {
                    Layout::Awq => row / 8 * 8 + AWQ_NIBBLES[row % 8],
                    _ => row,
                };
                let zero = (i32::from(stored[at]) + i32::from(raise)) % (1 << self.bits);
                zeros[row * groups + group] = (zero - (1 << (self.bits - 1))) as f32;
            }
        }
        Ok(zeros)
    }

    /// The inputs, sorted by their groups.
    fn order(&self, inputs: usize) -> Result<Option<Vec<u32>>> {
        let Some(part) = &self.groups else {
            return Ok(None);
        };
        let groups = part.integers()?;
        // compressed-tensors leaves them at -1 until they are chosen.
        if groups.len() == inputs && groups.iter().all(|group| *group == -1) {
            return Ok(None);
        }
        let mut order = Vec::from_iter(0..groups.len() as u32);
        order.sort_by_key(|&input| groups[input as usize]);
        let sorted = order.iter().map(|&input| groups[input as usize]);
        match sorted.eq((0..inputs).map(|at| (at / self.span[1]) as i64)) {
            true => Ok((!order.is_sorted()).then_some(order)),
            false => Err(misfit(
                &self.codes,
                format!("has a g_idx that does not make groups of {}", self.span[1]),
            )),
        }
    }
}

/// Reads values of `bits` that lie end to end, lowest bit first.
fn unpack(bytes: &[u8], bits: usize, values: &mut [u8]) {
    match bits {
        8 => values.copy_from_slice(&bytes[..values.len()]),
        4 if values.len().is_multiple_of(2) => {
            for (pair, byte) in values.as_chunks_mut().0.iter_mut().zip(bytes) {
                *pair = [byte & 15, byte >> 4];
            }
        }
        _ => {
            for (index, value) in values.iter_mut().enumerate() {
                let byte = |at: usize| bytes.get(index * bits / 8 + at).copied().unwrap_or(0);
                let both = u16::from_le_bytes([byte(0), byte(1)]);
                *value = (both >> (index * bits % 8)) as u8 & ((1 << bits) - 1);
            }
        }
    }
}
