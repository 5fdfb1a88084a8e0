/* Stores the results of a strip of queries.
 *
 * The matrix units multiply a hidden value by a weight of 0, which does not hide a NaN. So a result
 * that comes out infinite or NaN is made again, a key at a time.
 *
 * The includer defines ARE_WIDE, if q, k, v and `out` are known to be. */
#include "gpu/kernels/attention/strips.h"

#define HEAD_BLOCKS ((HEAD + ATTENTION_BLOCK - 1) / ATTENTION_BLOCK)

FUNCTION float load_cached(constant AttentionArguments &args, Cache cache, int key, int column) {
    return load_float(cache.source,
                      row_start(args, cache, key, key + 1) + column * cache.column_stride);
}

FUNCTION float product_with(constant AttentionArguments &args, thread const Job &job, int query,
                            int key) {
    Cache k = open_keys(args, job.k_bytes, job.table_bytes, job.tile);
    Source q = open_source(job.q_bytes, args.q);
    long start = query_start(args, args.q_strides, job.tile, query);
    float product = 0.0f;
    NO_UNROLL
    for (int column = job.lane; column < k.size; column += SIMD_LANES) {
        product = multiply_add(load_float(q, start + column * args.q_strides[3]),
                               load_cached(args, k, key, column), product);
    }
    return reduce_lanes<REDUCE_SUM>(product, SIMD_LANES);
}

FUNCTION void redo_block(constant AttentionArguments &args, thread const Job &job, int query,
                         int block) {
    Cache v = open_values(args, job.v_bytes, job.table_bytes, job.tile);
    Sight sight = sight_of(args, job.position_bytes, job.fault_bytes, job.tile, query);
    long mask_start = query_start(args, args.mask_strides, job.tile, query);
    Softmax softmax = {negative_infinity(), 0.0f};
    Run<FLOAT_RUN> sums = {};
    int column = block * ATTENTION_BLOCK + job.lane * FLOAT_RUN;
    int key = larger(sight.begin, job.begin), end = smaller(sight.end, job.end);
    NO_UNROLL
    for (; key < end && softmax.weight == softmax.weight; key++) {
        float bias = load_bias(open_source(job.mask_bytes, args.mask), mask_start + key);
        if (bias != negative_infinity()) {
            float score = score_of(args, product_with(args, job, query, key)) + bias;
            float greatest = larger(softmax.greatest, score);
            float factor = weight_of(softmax.greatest, greatest);
            float weight = weight_of(score, greatest);
            softmax.greatest = greatest;
            softmax.weight = multiply_add(softmax.weight, factor, weight);
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                float value = load_cached(args, v, key, smaller(column + i, v.size - 1));
                sums.at[i] = multiply_add(weight, value, sums.at[i] * factor);
            }
        }
    }
    store_block(args, job.out_bytes, job.tile, query, job.slice, column, softmax, sums);
}

/* Adds up each row's weight, and returns a bit for each of the strip's queries that must be made
 * again. The greatest score has a weight of 1, unless it was too large for exponentiate. */
FUNCTION uint close_rows(thread Strip &strip, int lane) {
    uint spoiled = 0;
    UNROLL
    for (int row = 0; row < 2; row++) {
        float zeros[4] = {};
        UNROLL
        for (int j = 0; j < 4 * HEAD_TILES; j++) {
            float sum = strip.sums[j / 4].at[j / 2 % 2][2 * row + j % 2];
            zeros[j % 4] = multiply_add(sum, 0.0f, zeros[j % 4]);
        }
        float weight = row_sum(strip.rows[row].weight);
        float zero = zeros[0] + zeros[1] + zeros[2] + zeros[3] + weight * 0.0f;
        bool is_lost =
            (weight < 0.5f || weight > 1e30f) && strip.rows[row].greatest != negative_infinity();
        spoiled |= (uint)(zero != 0.0f || is_lost) << (tile_row(lane) + 8 * row);
        strip.rows[row].weight = weight;
    }
    return union_of_lanes(spoiled);
}

/* The first `size` sums of one of the lane's rows, times a factor, as adjacent elements. */
template <int DTYPE>
FUNCTION void store_wide_row(device uchar *bytes, int size, float factor, thread const Strip &strip,
                             int row, int lane) {
    const int item_size = DTYPE == FLOAT32 ? 4 : 2;
    uint words[HEAD_TILES][item_size];
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        float own[4];
        UNROLL
        for (int j = 0; j < 4; j++) {
            own[j] = factor * strip.sums[i].at[j / 2][2 * row + j % 2];
        }
        UNROLL
        for (int j = 0; j < item_size; j++) {
            words[i][j] = DTYPE == FLOAT32 ? float_to_bits(own[j])
                                           : encode_pair(own[j % 2 * 2], own[j % 2 * 2 + 1], DTYPE);
        }
        UNROLL
        for (int j = 0; j < item_size / 2; j++) {
            join_pairs(words[i][j], words[i][item_size / 2 + j], lane);
        }
    }
    bytes += run_column(lane) * item_size;
    size -= run_column(lane);
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        if (i * TILE < size) {
            write_words<item_size>(bytes + i * TILE * item_size, words[i]);
        }
    }
}

FUNCTION void store_strided_row(Destination out, long start, long stride, int size, float factor,
                                thread const Strip &strip, int row, int lane) {
    UNROLL
    for (int own = 0; own < 4 * HEAD_TILES; own++) {
        int column = tile_column(lane) + key_offset(own);
        if (column < size) {
            store_float(out, start + column * stride,
                        factor * strip.sums[own / 4].at[own / 2 % 2][2 * row + own % 2]);
        }
    }
}

FUNCTION void store_row(constant AttentionArguments &args, thread const Job &job,
                        thread const Strip &strip, int row, bool is_wanted) {
    int query = query_of(strip, row, job.lane), size = is_wanted ? args.value_size : 0;
    Row state = strip.rows[row];
    if (MAY_BE_SLICED && args.slices.value > 1) {
        device float4 *record = record_of(args, job.out_bytes, job.tile, query, job.slice);
        if (is_wanted && tile_column(job.lane) == 0) {
            float unit = HAS_PLAIN_SCORES ? 1.0f / LOG2_E : 1.0f;
            *record = header_of(state.greatest * unit, state.weight);
        }
        store_wide_row<FLOAT32>((device uchar *)(record + 1), size, 1.0f, strip, row, job.lane);
        return;
    }
    Destination out = open_destination(job.out_bytes, args.out);
    long start = query_start(args, args.out_strides, job.tile, query);
    float factor = state.weight == 0.0f ? 0.0f : quick_quotient(1.0f, state.weight);
    if (ARE_WIDE || args.out_is_wide) {
        store_wide_row<TILE_DTYPE>(out.bytes + start * ELEMENT_BYTES, size, factor, strip, row,
                                   job.lane);
    } else {
        store_strided_row(out, start, args.out_strides[3], size, factor, strip, row, job.lane);
    }
}

/* Returns a bit for each query that it left for redo_queries. */
FUNCTION uint store_strip(constant AttentionArguments &args, thread const Job &job,
                          thread Strip &strip) {
    int count = larger(smaller(job.tile.count - strip.first, TILE), 0);
    uint existing = (1u << count) - 1, spoiled = close_rows(strip, job.lane) & existing;
    UNROLL
    for (int row = 0; row < 2; row++) {
        uint own = 1u << (tile_row(job.lane) + 8 * row);
        store_row(args, job, strip, row, (existing & ~spoiled & own) != 0);
    }
    return spoiled;
}

FUNCTION void redo_queries(constant AttentionArguments &args, thread const Job &job, int first,
                           uint spoiled) {
    NO_UNROLL
    for (int query = first; spoiled != 0; query++, spoiled >>= 1) {
        NO_UNROLL
        for (int block = 0; block < HEAD_BLOCKS && (spoiled & 1) != 0; block++) {
            redo_block(args, job, query, block);
        }
    }
}
