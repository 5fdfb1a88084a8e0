/* A lane's part of a tile. */
#include "gpu/kernels/common/lanes.h"

#define ELEMENT_BYTES (TILE_DTYPE == FLOAT32 ? 4 : 2)

/* at[side][i] lies in row tile_row + i / 2 * 8, and in column tile_column + side * 8 + i % 2. */
struct Fragment {
    float at[2][4];
};

FUNCTION float load_staged(const threadgroup uchar *element) {
    if (TILE_DTYPE == FLOAT32) {
        return *(const threadgroup float *)element;
    }
    return decode_float(*(const threadgroup ushort *)element, TILE_DTYPE);
}

FUNCTION void store_staged(threadgroup uchar *element, float value) {
    if (TILE_DTYPE == FLOAT32) {
        *(threadgroup float *)element = value;
    } else {
        *(threadgroup ushort *)element = (ushort)encode_float(value, TILE_DTYPE);
    }
}

/* The elements from (row, column) on, of a staged tile with these strides in bytes. */
FUNCTION Fragment load_fragment(const threadgroup uchar *tile, int row_stride, int column_stride,
                                int row, int column) {
    Fragment loaded;
    tile += row * row_stride + column * column_stride;
    UNROLL
    for (int j = 0; j < 8; j++) {
        int side = j / 4, i = j % 4;
        loaded.at[side][i] =
            load_staged(tile + i / 2 * 8 * row_stride + (side * 8 + i % 2) * column_stride);
    }
    return loaded;
}

/* From its pairs of neighbours, in the order of `at` and as they lie in memory. */
FUNCTION Fragment decode_fragment(const thread RawRun<2> *pairs) {
    Fragment decoded;
    UNROLL
    for (int j = 0; j < 8; j++) {
        decoded.at[j / 4][j % 4] = decode_run<2>(pairs[j / 2], TILE_DTYPE).at[j % 2];
    }
    return decoded;
}
