/* A tiled product's sums on the matrix units. Each SIMD group has a quarter of the result. */
#define TILE_DTYPE FLOAT32
#include "gpu/kernels/products/product.h"
#include "gpu/kernels/tiles/tiles.h"

#define QUARTER (TILED_SIDE / 2)
#define QUARTER_TILES (QUARTER / TILE)
#define STAGE_PITCH_BYTES (STAGE_PITCH * ELEMENT_BYTES)

struct Sums {
    Fragment at[QUARTER_TILES][QUARTER_TILES];
};

FUNCTION int quarter_row(uint member) {
    return (int)member / SIMD_LANES / 2 * QUARTER;
}

FUNCTION int quarter_column(uint member) {
    return (int)member / SIMD_LANES % 2 * QUARTER;
}

/* Waits for the stages to be written, and afterwards for them to be free again. */
FUNCTION void multiply_stages(const threadgroup float4 *a_stage, const threadgroup float4 *b_stage,
                              int rows, uint member, thread Sums &sums) {
    int lane = member % SIMD_LANES;
    const threadgroup uchar *a = (const threadgroup uchar *)(a_stage + quarter_row(member) / 4);
    const threadgroup uchar *b = (const threadgroup uchar *)(b_stage + quarter_column(member) / 4);
    group_barrier();
    if (quarter_row(member) < rows) {
        Factor lefts[QUARTER_TILES], rights[QUARTER_TILES];
        UNROLL
        for (int i = 0; i < QUARTER_TILES; i++) {
            int byte = i * TILE * ELEMENT_BYTES;
            lefts[i] = as_left(load_fragment(a + byte, ELEMENT_BYTES, STAGE_PITCH_BYTES,
                                             tile_row(lane), tile_column(lane)));
            rights[i] = load_right<false>(b + byte, STAGE_PITCH_BYTES, lane);
        }
        UNROLL
        for (int i = 0; i < QUARTER_TILES; i++) {
            UNROLL
            for (int j = 0; j < QUARTER_TILES; j++) {
                multiply_tiles(sums.at[i][j], lefts[i], rights[j]);
            }
        }
    }
    group_barrier();
}

/* Through a stage, 16 rows at a time, so that neighbours store neighbours. */
FUNCTION void store_sums(constant Product &product, device uchar *out_bytes,
                         const device uchar *c_bytes, Tile tile, uint member, Sums sums,
                         threadgroup float4 *stage) {
    int lane = member % SIMD_LANES;
    threadgroup float *floats = (threadgroup float *)stage;
    threadgroup float *own =
        floats + tile_row(lane) * STAGE_PITCH + quarter_column(member) + tile_column(lane);
    UNROLL
    for (int first = 0; first < TILED_SIDE; first += TILE) {
        if (first / QUARTER * QUARTER == quarter_row(member)) {
            UNROLL
            for (int j = 0; j < 8 * QUARTER_TILES; j++) {
                own[j / 2 % 2 * 8 * STAGE_PITCH + j / 4 * 8 + j % 2] =
                    sums.at[first % QUARTER / TILE][j / 8].at[j / 4 % 2][j % 4];
            }
        }
        group_barrier();
        NO_UNROLL
        for (int at = member; at < TILE * TILED_SIDE; at += TILED_THREADS) {
            int row = at / TILED_SIDE, column = at % TILED_SIDE;
            store_result(product, out_bytes, c_bytes, tile, tile.row + first + row,
                         tile.column + column, floats[row * STAGE_PITCH + column]);
        }
        group_barrier();
    }
}
