/* Multiplies two tiles of small integers, and has each lane say whether its sums are right. They
 * are not if the lanes hold other elements than the prelude assumes. */
#define TILE_DTYPE FLOAT32
#include "gpu/kernels/tiles/tiles.h"

/* No order of the rows or columns but the true one gives the same product. */
FUNCTION float sample(int row, int column) {
    return (float)((row * row * 7 + row * column * 3 + column * 5) % 31);
}

KERNEL(probe_tiles, SIMD_LANES, Operand, WRITES(is_right, 1)) {
    BEGIN_KERNEL;
    SHARED float stage[TILE * TILE];
    for (int i = member; i < TILE * TILE; i += SIMD_LANES) {
        stage[i] = sample(i / TILE, i % TILE);
    }
    group_barrier();
    const threadgroup uchar *tile = (const threadgroup uchar *)stage;
    int lane = member, pitch = TILE * ELEMENT_BYTES;
    Fragment sums = {};
    multiply_tiles(
        sums, as_left(load_fragment(tile, pitch, ELEMENT_BYTES, tile_row(lane), tile_column(lane))),
        load_right<false>(tile, pitch, lane));
    int wrong = 0;
    for (int j = 0; j < 8; j++) {
        int row = tile_row(lane) + j / 2 % 2 * 8, column = tile_column(lane) + j / 4 * 8 + j % 2;
        float sum = 0.0f;
        for (int depth = 0; depth < TILE; depth++) {
            sum += sample(row, depth) * sample(depth, column);
        }
        wrong += sum != sums.at[j / 4][j % 4];
    }
    is_right[group * SIMD_LANES + lane] = wrong == 0;
}
