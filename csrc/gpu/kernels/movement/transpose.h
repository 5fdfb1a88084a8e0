/* A copy whose source runs along the rows and whose destination along the columns, through a tile,
 * so that both are accessed in order. One dtype of up to 32 bits, or floats. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

#define LINES_PER_PASS (GROUP_THREADS / TRANSPOSE_TILE)
#define PASSES (TRANSPOSE_TILE / LINES_PER_PASS)
#define PITCH (TRANSPOSE_TILE + 1)

template <typename Unit>
FUNCTION void read_passes(Source source, long at, long step, int count, thread uint *bits) {
    UNROLL
    for (int pass = 0; pass < PASSES; pass++) {
        bits[pass] = pass < count ? ((const device Unit *)source.bytes)[at + pass * step] : 0u;
    }
}

template <typename Unit>
FUNCTION void write_passes(Destination out, long at, long step, int count,
                           const thread uint *bits) {
    UNROLL
    for (int pass = 0; pass < PASSES; pass++) {
        if (pass < count) {
            ((device Unit *)out.bytes)[at + pass * step] = (Unit)bits[pass];
        }
    }
}

FUNCTION int passes_before(long line, long end) {
    return (count_before(line, end, TRANSPOSE_TILE) + LINES_PER_PASS - 1) / LINES_PER_PASS;
}

KERNEL(portable_transpose, GROUP_THREADS, TransposeArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2)) {
    BEGIN_KERNEL;
    SHARED uint tile[TRANSPOSE_TILE * PITCH];
    if (group >= args.groups) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Destination out = open_destination(out_bytes, args.out);
    long number = group;
    long first_column = take_coordinate(number, args.column_tiles) * TRANSPOSE_TILE;
    long first_row = take_coordinate(number, args.row_tiles) * TRANSPOSE_TILE;
    Place place = locate(args.walk, number);
    int along = member % TRANSPOSE_TILE, line = member / TRANSPOSE_TILE;
    uint bits[PASSES];

    long row = first_row + along, column = first_column + line;
    long at = place.at[1] + row * args.row_strides[1] + column * args.column_strides[1];
    long step = LINES_PER_PASS * args.column_strides[1];
    int count = row < args.rows ? passes_before(column, args.columns) : 0;
    if (width_of(source.dtype) == 32) {
        read_passes<uint>(source, at, step, count, bits);
    } else if (width_of(source.dtype) == 16) {
        read_passes<ushort>(source, at, step, count, bits);
    } else {
        read_passes<uchar>(source, at, step, count, bits);
    }
    if (source.dtype != out.dtype) {
        UNROLL
        for (int pass = 0; pass < PASSES; pass++) {
            bits[pass] = encode_float(decode_float(bits[pass], source.dtype), out.dtype);
        }
    }
    UNROLL
    for (int pass = 0; pass < PASSES; pass++) {
        tile[(line + pass * LINES_PER_PASS) * PITCH + along] = bits[pass];
    }
    group_barrier();
    UNROLL
    for (int pass = 0; pass < PASSES; pass++) {
        bits[pass] = tile[along * PITCH + line + pass * LINES_PER_PASS];
    }

    row = first_row + line;
    column = first_column + along;
    at = place.at[0] + row * args.row_strides[0] + column * args.column_strides[0];
    step = LINES_PER_PASS * args.row_strides[0];
    count = column < args.columns ? passes_before(row, args.rows) : 0;
    if (width_of(out.dtype) == 32) {
        write_passes<uint>(out, at, step, count, bits);
    } else if (width_of(out.dtype) == 16) {
        write_passes<ushort>(out, at, step, count, bits);
    } else {
        write_passes<uchar>(out, at, step, count, bits);
    }
}
