/* Runs of codes in the Packed layout. BITS is 4 or 8, and LUT says whether there is a table. */
#include "elements.h"
#include "indexing.h"

/* Promises aligned rows, no zero point, half scales, and any minimums laid out as the scales are.
 * Most files hold such weights, and testing for the others costs as much as a row's arithmetic. */
#ifndef USUAL
#define USUAL 0
#endif

#define TABLE_ENTRIES (LUT ? 1 << BITS : 1)

struct PackedBuffers {
    const device uchar *codes;
    const device uchar *scale;
    const device uchar *zero_point;
    const device uchar *min_value;
    const device uchar *table;
};

/* Every thread of the group must call this. */
FUNCTION void share_table(constant Packed &packed, PackedBuffers buffers, threadgroup float *table,
                          uint member, uint threads) {
    if (LUT) {
        Source source = open_source(buffers.table, packed.table);
        for (uint code = member; code < TABLE_ENTRIES; code += threads) {
            table[code] = load_float(source, code * packed.entry_stride);
        }
        group_barrier();
    }
}

struct PackedRow {
    const device uchar *codes;
    int block_row;
};

FUNCTION PackedRow open_row(constant Packed &packed, PackedBuffers buffers, long row) {
    PackedRow opened = {buffers.codes + (packed.codes.offset + row * packed.row_bytes),
                        (int)divide_small((uint)row, packed.row_block)};
    return opened;
}

/* N codes of one block, with that block's extras. */
template <int N> struct RawCodes {
    uint words[(N * BITS + 31) / 32];
    uint scale, min_value, zero_point_byte, zero_point_shift;
};

FUNCTION int extra_at(constant PackedExtra &extra, PackedRow row, int block) {
    return row.block_row * extra.row_stride + block * extra.block_stride;
}

/* `column` is a multiple of N, and the row has `count` codes from there: at least one. */
template <int N>
FUNCTION RawCodes<N> fetch_codes(constant Packed &packed, PackedBuffers buffers, PackedRow row,
                                 uint column, int count) {
    enum { BYTES = N * BITS / 8, WORDS = (BYTES + 3) / 4 };
    RawCodes<N> raw = {};
    const device uchar *codes = row.codes + column / (8 / BITS);
    if (count == N && (USUAL || packed.alignment >= BYTES)) {
        if (BYTES == 2) {
            raw.words[0] = *(const device ushort *)codes;
        } else {
            read_words<WORDS>(codes, raw.words);
        }
    } else if (count == N && packed.alignment >= 4) {
        UNROLL
        for (int i = 0; i < WORDS; i++) {
            raw.words[i] = ((const device uint *)codes)[i];
        }
    } else {
        UNROLL
        for (int i = 0; i < BYTES; i++) {
            raw.words[i / 4] |= (i * 8 < count * BITS ? (uint)codes[i] : 0u) << (i % 4 * 8);
        }
    }

    int block = (int)divide_small(column, packed.column_block);
    if (USUAL) {
        int at = extra_at(packed.scale, row, block);
        raw.scale = ((const device ushort *)(buffers.scale + packed.scale.operand.offset))[at];
        if (packed.min_value.operand.dtype != ABSENT) {
            raw.min_value =
                ((const device ushort *)(buffers.min_value + packed.min_value.operand.offset))[at];
        }
        return raw;
    }
    if (!LUT || packed.scale.operand.dtype != ABSENT) {
        raw.scale = fetch_float(open_source(buffers.scale, packed.scale.operand),
                                extra_at(packed.scale, row, block));
    }
    if (!LUT && packed.min_value.operand.dtype != ABSENT) {
        raw.min_value = fetch_float(open_source(buffers.min_value, packed.min_value.operand),
                                    extra_at(packed.min_value, row, block));
    }
    if (!LUT && packed.zero_point.operand.dtype != ABSENT) {
        Source zero_point = open_source(buffers.zero_point, packed.zero_point.operand);
        int at = extra_at(packed.zero_point, row, block);
        if (zero_point.dtype >= INT4) {
            at += (int)zero_point.nibble;
            raw.zero_point_shift = ((uint)at & 1) * 4;
            at >>= 1;
        }
        raw.zero_point_byte = zero_point.bytes[at];
    }
    return raw;
}

/* A weight is scale * steps + min_value, where steps are code - zero, or the table's entry. */
struct Block {
    float scale, zero, min_value;
};

template <int N> FUNCTION Block decode_block(constant Packed &packed, RawCodes<N> raw) {
    Block block = {1.0f, packed.zero, -0.0f};
    if (USUAL) {
        int half_dtype = packed.scale.operand.dtype == FLOAT16 ? FLOAT16 : BFLOAT16;
        block.scale = decode_float(raw.scale, half_dtype);
        block.min_value = decode_float(raw.min_value, half_dtype);
        return block;
    }
    if (!LUT || packed.scale.operand.dtype != ABSENT) {
        block.scale = decode_float(raw.scale, packed.scale.operand.dtype);
    }
    if (!LUT && packed.min_value.operand.dtype != ABSENT) {
        block.min_value = decode_float(raw.min_value, packed.min_value.operand.dtype);
    }
    int dtype = packed.zero_point.operand.dtype;
    if (!LUT && dtype != ABSENT) {
        uint mask = dtype >= INT4 ? 15u : 255u;
        block.zero += code_value((raw.zero_point_byte >> raw.zero_point_shift) & mask, dtype);
    }
    return block;
}

/* The steps of N codes, of which the first `count` are real and the rest give 0. */
template <int N>
FUNCTION Run<N> decode_steps(constant Packed &packed, const thread uint *words, Block block,
                             const threadgroup float *table, int count) {
    const uint mask = (1u << BITS) - 1;
    Run<N> steps;
    UNROLL
    for (int i = 0; i < N; i++) {
        uint word = words[i * BITS / 32];
        if (LUT) {
            steps.at[i] = table[(word >> (i * BITS % 32)) & mask];
        } else {
            /* As in code_value, but with a power of two that spares shifting the code. */
            uint shift = i * BITS % 16;
            uint power = (127 + 23 - shift) << 23;
            uint codes = (word ^ packed.flip) >> (i * BITS % 32 - shift);
            steps.at[i] = float_from_bits((codes & (mask << shift)) | power) -
                          (float_from_bits(power) + block.zero);
        }
        steps.at[i] = i < count ? steps.at[i] : 0.0f;
    }
    return steps;
}

template <int N> FUNCTION Run<N> scale_steps(Run<N> steps, Block block) {
    UNROLL
    for (int i = 0; i < N; i++) {
        steps.at[i] = multiply_add(block.scale, steps.at[i], block.min_value);
    }
    return steps;
}

template <int N>
FUNCTION Run<N> decode_weights(constant Packed &packed, RawCodes<N> raw,
                               const threadgroup float *table, int count) {
    Block block = decode_block<N>(packed, raw);
    return scale_steps<N>(decode_steps<N>(packed, raw.words, block, table, count), block);
}
