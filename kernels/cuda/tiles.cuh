// Tiles of bf16 in shared memory, as the tensor cores read them.
//
// The eight rows of a matrix must fall in different banks. A row whose width is a multiple of 64
// has its runs of eight values swizzled, which takes no room. Any other is padded by one run.

template <int WIDTH>
constexpr int PITCH = WIDTH % 64 ? WIDTH + 8 : WIDTH;

template <int WIDTH>
DEVICE int cell(int row, int column) { return row * PITCH<WIDTH> + (WIDTH % 64 ? column : column ^ (row & 7) * 8); }

// Starts to fill COUNT rows of a tile, with zeros past `rows` and `columns`. Eight threads share a
// row. Row `band + row` is at `source(band, row, column)`. The first is known at compile time and
// the others are fixed for a thread, so that an address costs one instruction.
template <int COUNT, int WIDTH, int THREADS, typename Source>
DEVICE void stage(bf16* tile, int rows, int columns, bool vectors, Source source) {
    const unsigned thread = fresh_thread_index() % THREADS;
    const int row = thread / 8, run = thread % 8 * 8;
    if (vectors) {
#pragma unroll
        for (int band = 0; band < COUNT; band += THREADS / 8) {
            const bf16* const from = source(band, row, run);
            bf16* const to = tile + band / 8 * 8 * PITCH<WIDTH> + cell<WIDTH>(band % 8 + row, run);
#pragma unroll
            for (int column = 0; column < WIDTH; column += 64)
                if (column + 64 <= WIDTH || column + run < WIDTH) copy_async(to + column, from + column, band < rows - row && column + run < columns);
        }
    } else {
#pragma unroll 1
        for (int band = 0; band < COUNT; band += THREADS / 8) {
#pragma unroll 1
            for (int column = run / 8; column < WIDTH; column += 8)
                tile[cell<WIDTH>(band + row, column)] = band + row < rows && column < columns ? *source(band, row, column) : (bf16)0;
        }
    }
}

enum Order { DOWN_FIRST, ACROSS_FIRST };

// This lane's address for loading the 16 x 16 square at (row, column) as four matrices. DOWN_FIRST
// gives a left operand or, transposed, two right ones. ACROSS_FIRST gives the converse.
template <int WIDTH, Order ORDER>
DEVICE const bf16* square(const bf16* tile, int row, int column) {
    const int lane = threadIdx.x % WARP, first = lane / 8 % 2 * 8, second = lane / 16 * 8;
    const int down = lane % 8 + (ORDER == DOWN_FIRST ? first : second), across = ORDER == DOWN_FIRST ? second : first;
    return tile + row * PITCH<WIDTH> + column / 64 * 64 + cell<WIDTH>(down, column % 64 + across);
}

// left[16 x 16] and right[16 x 16], the latter as loaded, into two neighbouring result tiles.
DEVICE void multiply_square(float (*sums)[4], const unsigned (&left)[4], const unsigned (&right)[4]) {
    multiply_add(sums[0], left, right[0], right[1]);
    multiply_add(sums[1], left, right[2], right[3]);
}

// Two neighbouring result tiles have the layout of one left operand.
DEVICE void as_left_operand(unsigned (&left)[4], const float (*sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) left[i] = pack(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}
