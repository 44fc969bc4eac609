// From 8-bit frames to normalised patches. The integer arithmetic is that of src/cpu/resize.rs,
// so the pixels are the same as on the CPU.

// For each output position, `stride` numbers: its first input, their count, and their weights.
struct Taps {
    const int* table;
    i64 stride, fraction_bits;
};

// Blends the bytes that lie `step` apart from `line` on.
DEVICE int blend(const Taps& taps, int output, const u8* line, i64 step) {
    const int* const entry = taps.table + output * taps.stride;
    int sum = 1 << (taps.fraction_bits - 1);
    for (int i = 0; i < entry[1]; i++) sum += line[(entry[0] + i) * step] * entry[2 + i];
    sum >>= taps.fraction_bits;
    return sum < 0 ? 0 : min_int(sum, 255);
}

struct AcrossArgs {
    u8* out;
    const u8* pixels;
    Taps taps;
    i64 values, width, new_width;
};

KERNEL(resize_across, AcrossArgs, 256) {
    if (thread_in_grid() >= a.values) return;
    const u32 index = (u32)thread_in_grid(), pixel = index / 3, row = pixel / (u32)a.new_width;
    a.out[index] = (u8)blend(a.taps, pixel % (u32)a.new_width, a.pixels + row * a.width * 3 + index % 3, 3);
}

struct PatchArgs {
    bf16* out;
    // [frame][height][width][3], already at the new width.
    const u8* pixels;
    Taps taps;
    // [3][256]
    const float* levels;
    i64 values, frames, width, height, patch, block, depth, channels_last;
};

// Resizes down the columns, normalises, and writes each value where its patch wants it.
KERNEL(patchify, PatchArgs, 256) {
    if (thread_in_grid() >= a.values) return;
    const u32 patch = (u32)a.patch, block = (u32)a.block, area = patch * patch, depth = (u32)a.depth;
    const u32 index = (u32)thread_in_grid(), cell = index / (3 * depth * area), inside = index % (3 * depth * area);
    const u32 channel = a.channels_last ? inside % 3 : inside / (depth * area);
    const u32 place = a.channels_last ? inside / 3 : inside % (depth * area);

    const u32 blocks_across = (u32)a.width / patch / block, which = cell / (block * block), within = cell % (block * block);
    const u32 x = (which % blocks_across * block + within % block) * patch + place % patch;
    const u32 y = (which / blocks_across * block + within / block) * patch + place % area / patch;
    const i64 frame = min_int(place / area, (int)a.frames - 1);
    const u8* const column = a.pixels + (frame * a.height * a.width + x) * 3 + channel;
    a.out[index] = to_bf16(a.levels[channel * 256 + blend(a.taps, y, column, a.width * 3)]);
}
