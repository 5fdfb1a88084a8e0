/* Runs of codes in the Packed layout. BITS is 4 or 8, and LUT says whether there is a table. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

/* Promises aligned rows, no zero point, half scales, and any minimums laid out as the scales are.
 * Most files hold such weights, and testing for the others costs as much as a row's arithmetic. */
#ifndef USUAL
#define USUAL 0
#endif

#define TABLE_ENTRIES (LUT ? 1 << BITS : 1)
#define WORDS_FOR(codes) (((codes) * BITS + 31) / 32)

FUNCTION bool has_scale(constant Packed &packed) {
    return !LUT || packed.scale.operand.dtype != ABSENT;
}

FUNCTION bool has_min_value(constant Packed &packed) {
    return !LUT && packed.min_value.operand.dtype != ABSENT;
}

FUNCTION bool has_zero_point(constant Packed &packed) {
    return !LUT && packed.zero_point.operand.dtype != ABSENT;
}

/* Every thread of the group must call this. */
FUNCTION void share_table(constant Packed &packed, CodeBuffers buffers, threadgroup float *table,
                          uint member, uint threads) {
    if (LUT) {
        Source source = open_source(buffers.table, packed.table.operand);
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

FUNCTION PackedRow open_row(constant Packed &packed, CodeBuffers buffers, long row) {
    PackedRow opened = {buffers.codes + (packed.codes.offset + row * packed.row_bytes),
                        (int)divide_small((uint)row, packed.row_block)};
    return opened;
}

/* N codes of one block, with that block's extras. */
template <int N> struct RawCodes {
    uint words[WORDS_FOR(N)];
    uint scale, min_value, zero_point_byte, zero_point_shift;
};

FUNCTION int extra_at(constant PackedExtra &extra, PackedRow row, int block) {
    return row.block_row * extra.row_stride + block * extra.block_stride;
}

/* The first `count` of N codes, into words that are 0. */
template <int N>
FUNCTION void fetch_words(constant Packed &packed, const device uchar *codes, int count,
                          thread uint *words) {
    enum { BYTES = N * BITS / 8 };
    if (count == N && (USUAL || packed.alignment >= BYTES)) {
        if (BYTES == 2) {
            words[0] = *(const device ushort *)codes;
        } else {
            read_words<WORDS_FOR(N)>(codes, words);
        }
    } else if (count == N && packed.alignment >= 4) {
        UNROLL
        for (int i = 0; i < WORDS_FOR(N); i++) {
            words[i] = ((const device uint *)codes)[i];
        }
    } else {
        UNROLL
        for (int i = 0; i < BYTES; i++) {
            words[i / 4] |= (i * 8 < count * BITS ? (uint)codes[i] : 0u) << (i % 4 * 8);
        }
    }
}

/* `column` is a multiple of N, and the row has `count` codes from there: at least one. */
template <int N>
FUNCTION RawCodes<N> fetch_codes(constant Packed &packed, CodeBuffers buffers, PackedRow row,
                                 uint column, int count) {
    RawCodes<N> raw = {};
    fetch_words<N>(packed, row.codes + column / (8 / BITS), count, raw.words);
    int block = (int)divide_small(column, packed.column_block);
    if (USUAL) {
        int at = extra_at(packed.scale, row, block);
        raw.scale = ((const device ushort *)(buffers.scale + packed.scale.operand.offset))[at];
        if (has_min_value(packed)) {
            raw.min_value =
                ((const device ushort *)(buffers.min_value + packed.min_value.operand.offset))[at];
        }
        return raw;
    }
    if (has_scale(packed)) {
        raw.scale = fetch_float(open_source(buffers.scale, packed.scale.operand),
                                extra_at(packed.scale, row, block));
    }
    if (has_min_value(packed)) {
        raw.min_value = fetch_float(open_source(buffers.min_value, packed.min_value.operand),
                                    extra_at(packed.min_value, row, block));
    }
    if (has_zero_point(packed)) {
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
    if (has_scale(packed)) {
        block.scale = decode_float(raw.scale, packed.scale.operand.dtype);
    }
    if (has_min_value(packed)) {
        block.min_value = decode_float(raw.min_value, packed.min_value.operand.dtype);
    }
    if (has_zero_point(packed)) {
        int dtype = packed.zero_point.operand.dtype;
        uint mask = dtype >= INT4 ? 15u : 255u;
        block.zero += code_value((raw.zero_point_byte >> raw.zero_point_shift) & mask, dtype);
    }
    return block;
}

FUNCTION uint code_at(const thread uint *words, int i) {
    return (words[i * BITS / 32] >> (i * BITS % 32)) & ((1u << BITS) - 1);
}

FUNCTION float decode_step(constant Packed &packed, const thread uint *words, int i, float zero,
                           const threadgroup float *table) {
    if (LUT) {
        return table[code_at(words, i)];
    }
    /* As in code_value, but with a power of two that spares shifting the code. */
    uint shift = i * BITS % 16, mask = ((1u << BITS) - 1) << shift;
    uint power = (127 + 23 - shift) << 23;
    uint codes = (words[i * BITS / 32] ^ packed.flip) >> (i * BITS % 32 - shift);
    return float_from_bits((codes & mask) | power) - (float_from_bits(power) + zero);
}

template <int N>
FUNCTION Run<N> decode_steps(constant Packed &packed, const thread uint *words, Block block,
                             const threadgroup float *table) {
    Run<N> steps;
    UNROLL
    for (int i = 0; i < N; i++) {
        steps.at[i] = decode_step(packed, words, i, block.zero, table);
    }
    return steps;
}

/* Zeros all but the first `count`. Padding meets activations of 0, which hide only finite values.
 */
template <int N> FUNCTION Run<N> clear_padding(Run<N> run, int count) {
    if (count < N) {
        UNROLL
        for (int i = 0; i < N; i++) {
            run.at[i] = i < count ? run.at[i] : 0.0f;
        }
    }
    return run;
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
                               const threadgroup float *table) {
    Block block = decode_block<N>(packed, raw);
    return scale_steps<N>(decode_steps<N>(packed, raw.words, block, table), block);
}
