//! The bf16 product in AVX-512 and in AMX, for 32 columns.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::sync::LazyLock;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::{BLOCK, Bf16, Line, Unit};
use crate::cpu::Isa;
use crate::cpu::tile::{for_each_gemm_tile, prefetch};

/// They fill 24 of the 32 registers.
const AVX512_ROWS: usize = 12;
/// Four of the eight tiles hold sums.
const AMX_ROWS: usize = 32;

type Sums = [[f32; 16]; 2];
/// One block of a right operand.
type Steps = [[[u32; 16]; 2]; BLOCK / 2];

/// Linux gives a process AMX's registers only once it asks.
static HAS_AMX: LazyLock<bool> = LazyLock::new(|| {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
        // SAFETY: the call takes no pointer, and only enlarges the state that the kernel saves.
        && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
});

pub(super) fn available() -> Vec<Bf16> {
    let isa = Isa::detect();
    if isa.lanes() != 16 {
        return Vec::new();
    }
    let units = [
        (*HAS_AMX, Unit::Amx, AMX_ROWS),
        (
            is_x86_feature_detected!("avx512bf16"),
            Unit::Avx512,
            AVX512_ROWS,
        ),
    ];
    let unit = |(has, unit, tile_rows): (bool, _, _)| {
        has.then_some(Bf16 {
            isa,
            unit,
            tile_rows,
        })
    };
    units.into_iter().filter_map(unit).collect()
}

pub(super) fn multiply(unit: Unit, sums: &mut [f32], rows: usize, left: &[Line], right: &[f32]) {
    let (sums, right) = (cast_slice_mut(sums), cast_slice(right));
    // SAFETY: only `available` gives out these units, after finding their instructions.
    unsafe {
        match unit {
            Unit::Amx => with_amx(sums, left, right),
            _ => with_avx512(&mut sums[..rows], left, right),
        }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn with_avx512(sums: &mut [Sums], left: &[Line], right: &[Steps]) {
    for (sums, left) in sums
        .chunks_mut(AVX512_ROWS)
        .zip(left.chunks(AVX512_ROWS * right.len()))
    {
        for_each_gemm_tile!(16, 0..sums.len(), |row, ROWS| {
            let mut tile = [[_mm512_setzero_ps(); 2]; ROWS];
            for (tile, sums) in tile.iter_mut().zip(&sums[row..][..ROWS]) {
                *tile = cast(*sums);
            }
            for (lines, steps) in left.as_chunks::<AVX512_ROWS>().0.iter().zip(right) {
                let lines = &lines[row..][..ROWS];
                for (step, columns) in steps.iter().enumerate() {
                    // The first tile to read weights gets them from memory.
                    prefetch(columns, 2048 / size_of::<Line>());
                    prefetch(columns, 2048 / size_of::<Line>() + 1);
                    let columns: [__m512bh; 2] = cast(*columns);
                    for (sums, line) in tile.iter_mut().zip(lines) {
                        let pair: __m512bh = cast(_mm512_set1_epi32(line[step].cast_signed()));
                        *sums = [
                            _mm512_dpbf16_ps(sums[0], pair, columns[0]),
                            _mm512_dpbf16_ps(sums[1], pair, columns[1]),
                        ];
                    }
                }
            }
            for (tile, sums) in tile.iter().zip(&mut sums[row..][..ROWS]) {
                *sums = cast(*tile);
            }
        });
    }
}

/// Palette 1, with eight tiles of 16 rows of 64 bytes.
#[repr(C, align(64))]
struct TileConfig([u8; 16], [u16; 16], [u8; 16]);

static TILES: TileConfig = TileConfig(
    [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
);

/// # Safety
/// The processor must have AMX, and the process leave to use it.
unsafe fn with_amx(sums: &mut [Sums], left: &[Line], right: &[Steps]) {
    let tiles = sums.len() / AMX_ROWS;
    assert!(tiles > 0 && !right.is_empty() && left.len() >= tiles * AMX_ROWS * right.len());
    // SAFETY: each round of the outer loop touches 32 rows of `sums`, and each of the inner one 32
    // lines of `left` and one block of `right`, all of which the assertion covers. Rust's
    // intrinsics for AMX are not stable.
    unsafe {
        asm!(
            "ldtilecfg [{config}]",
            "2:",
            "tileloadd tmm0, [{sums} + {wide}*1]",
            "tileloadd tmm1, [{sums} + {wide}*1 + 64]",
            "tileloadd tmm2, [{sums} + {wide}*1 + 2048]",
            "tileloadd tmm3, [{sums} + {wide}*1 + 2112]",
            "mov {block}, {right}",
            "3:",
            "tileloadd tmm4, [{left} + {narrow}*1]",
            "tileloadd tmm6, [{block} + {wide}*1]",
            "tdpbf16ps tmm0, tmm4, tmm6",
            "tileloadd tmm7, [{block} + {wide}*1 + 64]",
            "tdpbf16ps tmm1, tmm4, tmm7",
            "tileloadd tmm5, [{left} + {narrow}*1 + 1024]",
            "tdpbf16ps tmm2, tmm5, tmm6",
            "tdpbf16ps tmm3, tmm5, tmm7",
            "add {left}, 2048",
            "add {block}, 2048",
            "cmp {block}, {end}",
            "jne 3b",
            "tilestored [{sums} + {wide}*1], tmm0",
            "tilestored [{sums} + {wide}*1 + 64], tmm1",
            "tilestored [{sums} + {wide}*1 + 2048], tmm2",
            "tilestored [{sums} + {wide}*1 + 2112], tmm3",
            "add {sums}, 4096",
            "dec {tiles}",
            "jnz 2b",
            "tilerelease",
            config = in(reg) &raw const TILES,
            sums = inout(reg) sums.as_mut_ptr() => _,
            left = inout(reg) left.as_ptr() => _,
            right = in(reg) right.as_ptr(),
            end = in(reg) right.as_ptr_range().end,
            tiles = inout(reg) tiles => _,
            block = out(reg) _,
            wide = in(reg) size_of::<Sums>(),
            narrow = in(reg) size_of::<Line>(),
            out("tmm0") _, out("tmm1") _, out("tmm2") _, out("tmm3") _,
            out("tmm4") _, out("tmm5") _, out("tmm6") _, out("tmm7") _,
            options(nostack),
        );
    }
}
