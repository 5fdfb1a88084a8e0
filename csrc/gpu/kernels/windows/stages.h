/* Multiplies staged pieces. Each row of a stage has STEP_PIECES of them. It needs no padding: their
 * order changes from row to row, which spreads reads over the banks.
 *
 * This defines Side, for one tile of either operand, with load_side and multiply_sides. Sums lie as
 * on the matrix units even where there are none. */
#include "gpu/kernels/tiles/fragment.h"
#include "gpu/kernels/windows/arguments.h"

#define PIECE_ELEMENTS (PIECE_BYTES / ELEMENT_BYTES)

#define ROW_BYTES (STEP_PIECES * PIECE_BYTES)

FUNCTION int piece_place(int row, int piece) {
    return row * ROW_BYTES + (piece ^ ((row & 2) | (row >> 2 & 1))) * PIECE_BYTES;
}

#if HAS_MATRIX_UNITS

#include "gpu/kernels/tiles/tiles.h"

#define SIDE_PIECES (TILE / PIECE_ELEMENTS)
typedef Factor Side;

/* Its rows are the stage's, or if TRANSPOSED, its columns are. */
template <bool TRANSPOSED>
FUNCTION Fragment load_pieces(const threadgroup uchar *stage, int first_row, int first_piece,
                              int lane) {
    Fragment loaded;
    UNROLL
    for (int j = 0; j < 8; j++) {
        int down = tile_row(lane) + j / 2 % 2 * 8, across = tile_column(lane) + j / 4 * 8;
        int row = TRANSPOSED ? across + j % 2 : down, depth = TRANSPOSED ? down : across;
        int inside = depth % PIECE_ELEMENTS + (TRANSPOSED ? 0 : j % 2);
        loaded.at[j / 4][j % 4] = load_staged(
            stage + first_row * ROW_BYTES + piece_place(row, first_piece + depth / PIECE_ELEMENTS) +
            inside * ELEMENT_BYTES);
    }
    return loaded;
}

template <bool IS_RIGHT>
FUNCTION Side load_side(const threadgroup uchar *stage, int first_row, int first_piece, int lane) {
#ifdef __CUDA_ARCH__
    Side side;
    if constexpr (TILE_DTYPE == FLOAT32) {
        Fragment tile = load_pieces<false>((const uchar *)__builtin_assume_aligned(stage, 16),
                                           first_row, first_piece, lane);
        Fragment turned = {{{tile.at[0][0], tile.at[0][1], tile.at[1][0], tile.at[1][1]},
                            {tile.at[0][2], tile.at[0][3], tile.at[1][2], tile.at[1][3]}}};
        side = as_left(IS_RIGHT ? turned : tile);
    } else {
        int row = IS_RIGHT ? lane / 16 * 8 + lane % 8 : lane % 16;
        int piece = IS_RIGHT ? lane / 8 % 2 : lane / 16;
        load_matrices(side.terms[0],
                      stage + first_row * ROW_BYTES + piece_place(row, first_piece + piece));
    }
    return side;
#else
    return load_pieces<IS_RIGHT>(stage, first_row, first_piece, lane);
#endif
}

FUNCTION void multiply_sides(thread Fragment &sums, Side left, Side right) {
    multiply_tiles(sums, left, right);
}

#else

#define HAS_TENSOR_CORES 0
#define SIDE_PIECES 1

/* One piece of a lane's two rows, or of its four columns. */
struct Side {
    Run<PIECE_ELEMENTS> lines[4];
};

FUNCTION int tile_row(int lane) {
    return lane / 4;
}

FUNCTION int tile_column(int lane) {
    return lane % 4 * 2;
}

FUNCTION void start_copy(threadgroup uchar *to, const device uchar *from, bool is_present) {
    uint4 words = {0u, 0u, 0u, 0u};
    if (is_present) {
        words = *(const device uint4 *)from;
    }
    *(threadgroup uint4 *)to = words;
}

FUNCTION void close_copies() {}

template <int LATER> FUNCTION void await_copies() {}

template <bool IS_RIGHT>
FUNCTION Side load_side(const threadgroup uchar *stage, int first_row, int piece, int lane) {
    Side side = {};
    UNROLL
    for (int i = 0; i < (IS_RIGHT ? 4 : 2); i++) {
        int row = IS_RIGHT ? tile_column(lane) + i / 2 * 8 + i % 2 : tile_row(lane) + i * 8;
        uint4 words = *(const threadgroup uint4 *)(stage + piece_place(first_row + row, piece));
        RawRun<PIECE_ELEMENTS> raw = {{words.x, words.y, words.z, words.w}};
        side.lines[i] = decode_run<PIECE_ELEMENTS>(raw, TILE_DTYPE);
    }
    return side;
}

FUNCTION void multiply_sides(thread Fragment &sums, Side left, Side right) {
    UNROLL
    for (int j = 0; j < 8; j++) {
        float sum = 0.0f;
        UNROLL
        for (int k = 0; k < PIECE_ELEMENTS; k++) {
            sum = multiply_add(left.lines[j / 2 % 2].at[k], right.lines[j / 4 * 2 + j % 2].at[k],
                               sum);
        }
        sums.at[j / 4][j % 4] += sum;
    }
}

#endif
