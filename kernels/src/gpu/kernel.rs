//! Every CUDA kernel and the struct that it takes. The twins in `cuda/` explain the fields.

use bytemuck::{Pod, Zeroable};
use candle_core::DType;
use half::bf16;

use super::abi::{CudaType, Element, MutPtr, Ptr, assert_size, cuda_kernels, cuda_structs};

cuda_kernels! {
    MapRows(MapArgs) = "map_rows",
    NormRows(NormArgs) = "norm_rows",
    QuantizedGemm8(QuantizedGemmArgs) = "quantized_gemm_8",
    QuantizedGemm32(QuantizedGemmArgs) = "quantized_gemm_32",
    Dequantize(DequantizeArgs) = "dequantize",
    GatherColumns(GatherArgs) = "gather_columns",
    Route(RouteArgs) = "route",
    SortByExpert(SortArgs) = "sort_by_expert",
    CombineExperts(CombineArgs) = "combine_experts",
    PrepareHeads(HeadArgs) = "prepare_heads",
    AttendWide64(AttentionArgs) = "attend_wide_64",
    AttendWide80(AttentionArgs) = "attend_wide_80",
    AttendWide128(AttentionArgs) = "attend_wide_128",
    AttendWide256(AttentionArgs) = "attend_wide_256",
    AttendWide512(AttentionArgs) = "attend_wide_512",
    AttendNarrow64(AttentionArgs) = "attend_narrow_64",
    AttendNarrow80(AttentionArgs) = "attend_narrow_80",
    AttendNarrow128(AttentionArgs) = "attend_narrow_128",
    AttendNarrow256(AttentionArgs) = "attend_narrow_256",
    AttendNarrow512(AttentionArgs) = "attend_narrow_512",
    AttendBiasedWide64(AttentionArgs) = "attend_biased_wide_64",
    AttendBiasedWide80(AttentionArgs) = "attend_biased_wide_80",
    AttendBiasedNarrow64(AttentionArgs) = "attend_biased_narrow_64",
    AttendBiasedNarrow80(AttentionArgs) = "attend_biased_narrow_80",
    AttendUnalignedWide(AttentionArgs) = "attend_unaligned_wide",
    AttendUnalignedNarrow(AttentionArgs) = "attend_unaligned_narrow",
    RelativeTerms(RelativeArgs) = "relative_terms",
    JoinSplits(JoinArgs) = "join_splits",
    DeltaConvolve(DeltaArgs) = "delta_convolve",
    DeltaPrepare(DeltaArgs) = "delta_prepare",
    DeltaRule(DeltaArgs) = "delta_rule",
    ResizeAcross(AcrossArgs) = "resize_across",
    Patchify(PatchArgs) = "patchify",
    Sample(SampleArgs) = "sample",
}

cuda_structs! {
    struct Rows {
        data: MutPtr<bf16>,
        stride: usize,
    }

    struct Taps {
        table: Ptr<i32>,
        stride: usize,
        fraction_bits: usize,
    }

    #[derive(Pod, Zeroable)]
    struct Tile {
        first_row: u32,
        rows: u32,
        first_page: u32,
        start: u32,
        end: u32,
        all_start: u32,
        all_end: u32,
        part_count: u32,
        part_row: u32,
    }

    #[derive(Pod, Zeroable)]
    struct DeltaChunk {
        first_row: u32,
        tokens: u32,
        start: u32,
        state_low: u32,
        state_high: u32,
    }

    #[derive(Pod, Zeroable)]
    struct SamplingParams {
        temperature: f32,
        top_k: f32,
        top_p: f32,
        uniform: f32,
        first_penalty: u32,
        end_penalty: u32,
    }

    #[derive(Pod, Zeroable)]
    struct Penalty {
        token: u32,
        repetition: f32,
        subtracted: f32,
        original: f32,
    }

    struct MapArgs {
        out: Rows,
        x: Rows,
        times: Rows,
        plus: Rows,
        bias: Ptr<bf16>,
        rows: usize,
        width: usize,
        activation: usize,
        factor: f64,
        low: f64,
        high: f64,
    }

    struct NormArgs {
        out: Rows,
        x: Rows,
        residual: Rows,
        x_bias: Ptr<bf16>,
        weight: Ptr<bf16>,
        bias: Ptr<bf16>,
        width: usize,
        eps: f64,
    }

    struct QuantizedWeights {
        codes: Ptr<u32>,
        scales: Ptr<u32>,
        outputs: usize,
        inputs: usize,
        units: usize,
        code: usize,
        group_shift: usize,
        has_offsets: usize,
    }

    struct ExpertTile {
        expert: u32,
        first: u32,
        count: u32,
    }

    struct QuantizedGemmArgs {
        out: Rows,
        x: Rows,
        weights: QuantizedWeights,
        expert_tiles: Ptr<ExpertTile>,
        order: Ptr<u32>,
        rows: usize,
        repeats: usize,
        splits: usize,
    }

    struct DequantizeArgs {
        out: Rows,
        weights: QuantizedWeights,
        first_row: usize,
        rows: usize,
    }

    struct GatherArgs {
        out: Rows,
        x: Rows,
        order: Ptr<u32>,
        rows: usize,
        width: usize,
    }

    struct RouteArgs {
        chosen: MutPtr<u32>,
        shares: MutPtr<f32>,
        logits: Rows,
        scales: Ptr<f32>,
        rows: usize,
        experts: usize,
        top_k: usize,
    }

    struct SortArgs {
        order: MutPtr<u32>,
        expert_tiles: MutPtr<ExpertTile>,
        chosen: Ptr<u32>,
        choices: usize,
        experts: usize,
        tile_rows: usize,
        tile_count: usize,
    }

    struct CombineArgs {
        out: Rows,
        x: Rows,
        residual: Rows,
        shared: Rows,
        shared_gate: Rows,
        shares: Ptr<f32>,
        rows: usize,
        width: usize,
        top_k: usize,
    }

    struct HeadArgs {
        q_out: Rows,
        q: Rows,
        k: Rows,
        v: Rows,
        keys: Rows,
        values: Rows,
        slots: Ptr<u32>,
        q_weight: Ptr<bf16>,
        k_weight: Ptr<bf16>,
        cos: Ptr<f32>,
        sin: Ptr<f32>,
        tokens: usize,
        q_heads: usize,
        kv_heads: usize,
        dim: usize,
        pairs: usize,
        value_norm: usize,
        eps: f64,
    }

    struct AttentionArgs {
        out: Rows,
        q: Rows,
        k: Rows,
        v: Rows,
        parts: MutPtr<f32>,
        visible: Ptr<u32>,
        tiles: Ptr<Tile>,
        pages: Ptr<u32>,
        group: usize,
        dim: usize,
        scale: f64,
        row_terms: Rows,
        column_terms: Rows,
        grid_rows: usize,
        grid_columns: usize,
        term_stride: usize,
    }

    struct RelativeArgs {
        out: Rows,
        q: Rows,
        offsets: Rows,
        places: Ptr<u32>,
        queries: usize,
        heads: usize,
        dim: usize,
        side: usize,
    }

    struct JoinArgs {
        out: Rows,
        parts: Ptr<f32>,
        tiles: Ptr<Tile>,
        group: usize,
        dim: usize,
    }

    struct DeltaArgs {
        out: Rows,
        qkv: Rows,
        qkv_low: Rows,
        x: Rows,
        gates: Rows,
        taps: Rows,
        dt_bias: Ptr<f32>,
        decay_rate: Ptr<f32>,
        state: MutPtr<f32>,
        chunks: Ptr<DeltaChunk>,
        first_chunks: Ptr<u32>,
        terms: MutPtr<ChunkTerms>,
        heads: usize,
        key_heads: usize,
        key_dim: usize,
        value_dim: usize,
        tap_count: usize,
    }

    struct AcrossArgs {
        out: MutPtr<u8>,
        pixels: Ptr<u8>,
        taps: Taps,
        values: usize,
        width: usize,
        new_width: usize,
    }

    struct PatchArgs {
        out: MutPtr<bf16>,
        pixels: Ptr<u8>,
        taps: Taps,
        levels: Ptr<f32>,
        values: usize,
        frames: usize,
        width: usize,
        height: usize,
        patch: usize,
        block: usize,
        depth: usize,
        channels_last: usize,
    }

    struct SampleArgs {
        out: MutPtr<f32>,
        logits: MutPtr<f32>,
        params: Ptr<SamplingParams>,
        penalties: MutPtr<Penalty>,
        count: usize,
    }
}

/// Only kernels read it, so only its size is declared.
#[derive(Clone, Copy, Debug)]
pub struct ChunkTerms(#[allow(dead_code)] [u32; 692]);

impl CudaType for ChunkTerms {
    fn cuda_name() -> String {
        "ChunkTerms".into()
    }
}

macro_rules! held_in_words {
    ($($type:ty),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::U32;
        }
    )*};
}

held_in_words!(
    Tile,
    ExpertTile,
    DeltaChunk,
    ChunkTerms,
    SamplingParams,
    Penalty
);

/// C++ to follow the kernels, which compiles only if they agree with the declarations here.
pub fn abi_assertions() -> String {
    format!(
        "#line 1 \"abi\"\n{}{}{}",
        assert_size("ChunkTerms", size_of::<ChunkTerms>()),
        struct_assertions(),
        kernel_assertions()
    )
}
