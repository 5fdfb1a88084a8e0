/* A tiled product's sums on a GPU without matrix units. Each thread has a block of the result. */
#include "gpu/kernels/products/product.h"

#define BLOCK_ROWS 8
#define BLOCK_COLUMNS 4

struct Sums {
    float at[BLOCK_ROWS][BLOCK_COLUMNS];
};

FUNCTION int block_row(uint member) {
    return (int)member / (TILED_SIDE / BLOCK_COLUMNS) * BLOCK_ROWS;
}

FUNCTION int block_column(uint member) {
    return (int)member % (TILED_SIDE / BLOCK_COLUMNS) * BLOCK_COLUMNS;
}

/* Waits for the stages to be written, and afterwards for them to be free again. */
FUNCTION void multiply_stages(const threadgroup float4 *a_stage, const threadgroup float4 *b_stage,
                              int rows, uint member, thread Sums &sums) {
    group_barrier();
    if (block_row(member) < rows) {
        UNROLL
        for (int k = 0; k < TILED_DEPTH; k++) {
            float4 upper = a_stage[k * STAGE_PITCH / 4 + block_row(member) / 4];
            float4 lower = a_stage[k * STAGE_PITCH / 4 + block_row(member) / 4 + 1];
            float4 right = b_stage[k * STAGE_PITCH / 4 + block_column(member) / 4];
            float a[BLOCK_ROWS] = {upper.x, upper.y, upper.z, upper.w,
                                   lower.x, lower.y, lower.z, lower.w};
            float b[BLOCK_COLUMNS] = {right.x, right.y, right.z, right.w};
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++) {
                UNROLL
                for (int j = 0; j < BLOCK_COLUMNS; j++) {
                    sums.at[i][j] = multiply_add(a[i], b[j], sums.at[i][j]);
                }
            }
        }
    }
    group_barrier();
}

/* Through a stage, two rows of each block at a time, so that neighbours store neighbours. */
FUNCTION void store_sums(constant Product &product, device uchar *out_bytes,
                         const device uchar *c_bytes, Tile tile, uint member, Sums sums,
                         threadgroup float4 *stage) {
    UNROLL
    for (int pair = 0; pair < BLOCK_ROWS; pair += 2) {
        UNROLL
        for (int i = pair; i < pair + 2; i++) {
            float4 four = {sums.at[i][0], sums.at[i][1], sums.at[i][2], sums.at[i][3]};
            stage[(i - pair) * TILED_THREADS + member] = four;
        }
        group_barrier();
        NO_UNROLL
        for (int at = member; at < 2 * TILED_THREADS * BLOCK_COLUMNS; at += TILED_THREADS) {
            int owner = at / BLOCK_COLUMNS;
            int row = block_row(owner % TILED_THREADS) + pair + owner / TILED_THREADS;
            store_result(product, out_bytes, c_bytes, tile, tile.row + row,
                         tile.column + at % TILED_SIDE, ((threadgroup float *)stage)[at]);
        }
        group_barrier();
    }
}
