//! ggml's types of block. Each keeps its codes, and its scales are multiplied out.

use candle_core::DType;
use half::f16;
use vlrig_kernels::{Code, QuantFormat, QuantizedMatrix, Scale};

use crate::checkpoint::matrix::Matrix;
use crate::checkpoint::open_file::Bytes;
use crate::checkpoint::tensor_files::Stored;

/// The values of the 4-bit codes of IQ4_NL and IQ4_XS, which are therefore held in eight bits.
const IQ4_VALUES: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

/// How a row of values is stored.
#[derive(Clone, Copy)]
pub enum Encoding {
    Float(DType),
    Blocks(&'static BlockType),
}

pub struct BlockType {
    id: u32,
    weights: usize,
    bytes: usize,
    format: QuantFormat,
    decode: fn(&[u8], &mut [u8], &mut [Scale]),
}

const fn block(
    (id, weights, bytes): (u32, usize, usize),
    (code, group_size, has_offsets): (Code, usize, bool),
    decode: fn(&[u8], &mut [u8], &mut [Scale]),
) -> BlockType {
    let format = QuantFormat {
        code,
        group_size,
        has_offsets,
    };
    BlockType {
        id,
        weights,
        bytes,
        format,
        decode,
    }
}

static BLOCK_TYPES: [BlockType; 12] = [
    block((2, 32, 18), (Code::Int4, 32, false), q4_or_q5::<4, false>),
    block((3, 32, 20), (Code::Int4, 32, true), q4_or_q5::<4, true>),
    block((6, 32, 22), (Code::Int5, 32, false), q4_or_q5::<5, false>),
    block((7, 32, 24), (Code::Int5, 32, true), q4_or_q5::<5, true>),
    block((8, 32, 34), (Code::Int8, 32, false), q8_0),
    block((10, 256, 84), (Code::Int4, 16, true), q2_k),
    block((11, 256, 110), (Code::Int4, 16, false), q3_k),
    block((12, 256, 144), (Code::Int4, 32, true), q4_k_or_q5_k::<4>),
    block((13, 256, 176), (Code::Int5, 32, true), q4_k_or_q5_k::<5>),
    block((14, 256, 210), (Code::Int6, 16, false), q6_k),
    block((20, 32, 18), (Code::Int8, 32, false), iq4_nl),
    block((23, 256, 136), (Code::Int8, 32, false), iq4_xs),
];

impl Encoding {
    /// The error is the name of a type that is not supported.
    pub fn of(id: u32) -> Result<Self, String> {
        let known = BLOCK_TYPES.iter().find(|it| it.id == id).map(Self::Blocks);
        known.map(Ok).unwrap_or_else(|| match id {
            0 => Ok(Self::Float(DType::F32)),
            1 => Ok(Self::Float(DType::F16)),
            30 => Ok(Self::Float(DType::BF16)),
            19 | 29 => Err("IQ1".into()),
            16 | 17 | 22 => Err("IQ2".into()),
            18 | 21 => Err("IQ3".into()),
            34 | 35 => Err("ternary".into()),
            39 => Err("MXFP4".into()),
            40 => Err("NVFP4".into()),
            _ => Err(format!("type {id}")),
        })
    }

    pub fn format(self) -> Option<QuantFormat> {
        match self {
            Self::Float(_) => None,
            Self::Blocks(kind) => Some(kind.format),
        }
    }

    /// `None` unless that many values are whole blocks.
    pub fn bytes(self, values: usize) -> Option<usize> {
        match self {
            Self::Float(dtype) => Some(values * dtype.size_in_bytes()),
            Self::Blocks(kind) => {
                (values.is_multiple_of(kind.weights)).then(|| values / kind.weights * kind.bytes)
            }
        }
    }

    /// `bytes` are whole rows of `inputs`.
    pub fn decode(self, bytes: Bytes, inputs: usize) -> candle_core::Result<Matrix> {
        let kind = match self {
            Self::Float(dtype) => return Ok(Matrix::dense(Stored { dtype, bytes }, inputs)),
            Self::Blocks(kind) => kind,
        };
        let row_bytes = inputs / kind.weights * kind.bytes;
        let fill = |row: usize, codes: &mut [u8], scales: &mut [Scale]| {
            let scales = scales.chunks_mut(kind.weights / kind.format.group_size);
            let blocks = bytes[row * row_bytes..].chunks(kind.bytes);
            for ((codes, scales), block) in codes.chunks_mut(kind.weights).zip(scales).zip(blocks) {
                (kind.decode)(block, codes, scales);
            }
        };
        QuantizedMatrix::from_rows(kind.format, (bytes.len() / row_bytes, inputs), fill)
            .map(Matrix::Quantized)
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Adds fields of `bits` to `codes`, `shift` bits up. Each `run` of bytes gives its lowest fields
/// first, then its next lowest, and so on.
#[inline(always)]
fn add_fields(codes: &mut [u8], bytes: &[u8], run: usize, bits: usize, shift: usize) {
    for (codes, bytes) in codes.chunks_mut(run * 8 / bits).zip(bytes.chunks(run)) {
        for (field, codes) in codes.chunks_mut(run).enumerate() {
            for (code, byte) in codes.iter_mut().zip(bytes) {
                *code += (byte >> (field * bits) & ((1 << bits) - 1)) << shift;
            }
        }
    }
}

/// Q4_0 and Q5_0, or with a least value Q4_1 and Q5_1.
fn q4_or_q5<const BITS: usize, const LEAST: bool>(
    block: &[u8],
    codes: &mut [u8],
    scales: &mut [Scale],
) {
    let (scale, (rest, nibbles)) = (half(block, 0), block.split_at(block.len() - 16));
    let offset = match LEAST {
        true => half(block, 2) + scale * (1 << (BITS - 1)) as f32,
        false => 0.0,
    };
    scales[0] = Scale::new(scale, offset);
    codes.fill(0);
    add_fields(codes, nibbles, 16, 4, 0);
    if BITS == 5 {
        add_fields(codes, &rest[rest.len() - 4..], 1, 1, 4);
    }
}

fn q8_0(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    scales[0] = Scale::new(half(block, 0), 0.0);
    (codes.iter_mut().zip(&block[2..])).for_each(|(code, signed)| *code = signed ^ 0x80);
}

fn q2_k(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    let (step, least) = (half(block, 80), half(block, 82));
    for (group, both) in scales.iter_mut().zip(block) {
        let scale = step * f32::from(both & 15);
        *group = Scale::new(scale, scale - least * f32::from(both >> 4));
    }
    // Code 1 stands for zero, which keeps the offset small.
    codes.fill(7);
    add_fields(codes, &block[16..80], 32, 2, 0);
}

fn q3_k(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    let mut factors = [0; 16];
    add_fields(&mut factors, &block[96..104], 8, 4, 0);
    add_fields(&mut factors, &block[104..108], 4, 2, 4);
    for (group, factor) in scales.iter_mut().zip(factors) {
        *group = Scale::new(half(block, 108) * (f32::from(factor) - 32.0), 0.0);
    }
    codes.fill(4);
    add_fields(codes, &block[32..96], 32, 2, 0);
    add_fields(codes, &block[..32], 32, 1, 2);
}

fn q4_k_or_q5_k<const BITS: usize>(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    let (step, least, packed) = (half(block, 0), half(block, 2), &block[4..16]);
    for (at, group) in scales.iter_mut().enumerate() {
        // Six bits each. The last four groups borrow the spare bits of the first four.
        let (scale, min) = match at {
            ..4 => (packed[at] & 63, packed[at + 4] & 63),
            _ => (
                packed[at + 4] & 15 | packed[at - 4] >> 6 << 4,
                packed[at + 4] >> 4 | packed[at] >> 6 << 4,
            ),
        };
        let scale = step * f32::from(scale);
        *group = Scale::new(
            scale,
            scale * (1 << (BITS - 1)) as f32 - least * f32::from(min),
        );
    }
    codes.fill(0);
    add_fields(codes, &block[block.len() - 128..], 32, 4, 0);
    if BITS == 5 {
        add_fields(codes, &block[16..48], 32, 1, 4);
    }
}

fn q6_k(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    for (group, factor) in scales.iter_mut().zip(&block[192..]) {
        *group = Scale::new(half(block, 208) * f32::from(factor.cast_signed()), 0.0);
    }
    codes.fill(0);
    add_fields(codes, &block[..128], 64, 4, 0);
    add_fields(codes, &block[128..192], 32, 2, 4);
}

fn look_up(codes: &mut [u8], nibbles: &[u8]) {
    codes.fill(0);
    add_fields(codes, nibbles, 16, 4, 0);
    for code in codes {
        *code = IQ4_VALUES[usize::from(*code & 15)].cast_unsigned() ^ 0x80;
    }
}

fn iq4_nl(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    scales[0] = Scale::new(half(block, 0), 0.0);
    look_up(codes, &block[2..]);
}

fn iq4_xs(block: &[u8], codes: &mut [u8], scales: &mut [Scale]) {
    let mut factors = [0; 8];
    add_fields(&mut factors, &block[4..8], 1, 4, 0);
    add_fields(&mut factors, &block[2..4], 1, 2, 4);
    for (group, factor) in scales.iter_mut().zip(factors) {
        *group = Scale::new(half(block, 0) * (f32::from(factor) - 32.0), 0.0);
    }
    look_up(codes, &block[8..]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::gguf::header::Header;

    #[test]
    fn each_type_has_the_values_that_the_gguf_package_gives() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../tests/fixtures/gguf/blocks.gguf"
        );
        let file = std::fs::read(path).unwrap();
        let header = Header::read(&mut &file[..], file.len() as u64).unwrap();
        assert_eq!(header.tensors.len(), 2 * BLOCK_TYPES.len());
        for pair in header.tensors.as_chunks::<2>().0 {
            let [got, expected] = pair.each_ref().map(|tensor| {
                let encoding = Encoding::of(tensor.type_id).unwrap();
                let bytes = &file[tensor.start as usize..][..encoding.bytes(512).unwrap()];
                let matrix = encoding.decode(Box::new(bytes.to_vec()), 256).unwrap();
                (matrix.view().widen(), encoding.format())
            });
            // With offsets, a group's scale and offset are each rounded to f16.
            let share = if got.1.unwrap().has_offsets {
                1e-3
            } else {
                1e-6
            };
            for (got, expected) in got.0.chunks(32).zip(expected.0.chunks(32)) {
                let largest = expected.iter().fold(0.0, |most, it| it.abs().max(most));
                let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= share * largest;
                assert!(got.iter().zip(expected).all(is_close), "{}", pair[0].name);
            }
        }
    }
}
