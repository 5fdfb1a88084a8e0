/* Attention without matrix units, for QUERIES queries over one slice of their keys, for heads of up
 * to BLOCKS blocks. WIDE says that rows of keys and values are whole, aligned runs.
 *
 * A step takes a key for each lane. The SIMD groups first share out the keys' columns, to score
 * them; then the queries, to keep their running softmax; then the values, to add them up. */
#include "gpu/kernels/attention/queries.h"

#define QUERIES FEW_QUERIES
#define SIMD_GROUPS (ATTENTION_THREADS / SIMD_LANES)
static_assert(QUERIES == SIMD_GROUPS && QUERIES == FLOAT_RUN, "a query each, and a float4 for all");
#define KEY_RUN 8
#define KEY_RUNS (ATTENTION_BLOCK / KEY_RUN / SIMD_GROUPS)
#define OWN_VALUES (SIMD_LANES / SIMD_GROUPS)

#define RESIDENT_GROUPS (BLOCKS == 1 ? 4 : 0)

/* The weight of a key that the query does not see. */
#define HIDDEN -1.0f

#define QUERY_QUADS (BLOCKS * SIMD_LANES)

struct Shared {
    threadgroup float4 *queries; /* [QUERIES][QUERY_QUADS] */
    threadgroup float4 *parts;   /* each SIMD group's part of the scores, and at last of the sums */
    threadgroup float4 *weights; /* as floats, [key][query] */
    threadgroup float4 *factors; /* as floats, how much each query's sums shrink at this step */
};

struct Worker {
    int simd_group, lane;
};

struct RawKeys {
    RawRun<KEY_RUN> runs[KEY_RUNS];
};

struct RawValues {
    RawRun<FLOAT_RUN> runs[OWN_VALUES];
};

struct Sums {
    Run<FLOAT_RUN> at[BLOCKS][QUERIES];
};

template <int N> FUNCTION RawRun<N> fetch_cached(Cache cache, long start, int column, bool exists) {
    RawRun<N> raw = {};
    if (exists && column < cache.size) {
        raw = WIDE ? fetch_wide_run<N>(cache.source, start + column)
                   : fetch_run<N>(cache.source, start + column * cache.column_stride,
                                  cache.column_stride, smaller(cache.size - column, N));
    }
    return raw;
}

/* Pairs of runs fill a cache sector, and a short head still has work for every SIMD group. */
FUNCTION int key_column(Worker worker, int block, int run) {
    return block * ATTENTION_BLOCK +
           ((run / 2 * SIMD_GROUPS + worker.simd_group) * 2 + run % 2) * KEY_RUN;
}

FUNCTION RawKeys fetch_keys(constant AttentionArguments &args, Cache k, Worker worker, long first,
                            int count, int block) {
    RawKeys raw;
    long start = row_start(args, k, first + worker.lane, first + count);
    UNROLL
    for (int run = 0; run < KEY_RUNS; run++) {
        raw.runs[run] =
            fetch_cached<KEY_RUN>(k, start, key_column(worker, block, run), worker.lane < count);
    }
    return raw;
}

FUNCTION RawValues fetch_values(constant AttentionArguments &args, Cache v, Worker worker,
                                long first, int count, int block) {
    RawValues raw;
    int own = worker.simd_group * OWN_VALUES;
    long start = row_start(args, v, first + own, first + count);
    UNROLL
    for (int i = 0; i < OWN_VALUES; i++, start += v.row_stride) {
        raw.runs[i] = fetch_cached<FLOAT_RUN>(
            v, start, block * ATTENTION_BLOCK + worker.lane * FLOAT_RUN, own + i < count);
    }
    return raw;
}

FUNCTION void add_scores(Shared shared, Cache k, RawKeys raw, Worker worker, int block,
                         thread float *scores) {
    UNROLL
    for (int run = 0; run < KEY_RUNS; run++) {
        int column = key_column(worker, block, run);
        if (column < k.size) {
            Run<KEY_RUN> key = decode_run<KEY_RUN>(raw.runs[run], k.source.dtype);
            UNROLL
            for (int query = 0; query < QUERIES; query++) {
                UNROLL
                for (int i = 0; i < KEY_RUN; i += FLOAT_RUN) {
                    Run<FLOAT_RUN> q =
                        run_of(shared.queries[query * QUERY_QUADS + (column + i) / FLOAT_RUN]);
                    UNROLL
                    for (int j = 0; j < FLOAT_RUN; j++) {
                        scores[query] = multiply_add(q.at[j], key.at[i + j], scores[query]);
                    }
                }
            }
        }
    }
}

/* With MASKED, a query skips the values that it does not see, since they may hold NaN. */
template <bool MASKED>
FUNCTION void add_values(Shared shared, Cache v, RawValues raw, Worker worker,
                         thread Run<FLOAT_RUN> *sums) {
    int own = worker.simd_group * OWN_VALUES;
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        float factor = run_of(*shared.factors).at[query];
        UNROLL
        for (int j = 0; j < FLOAT_RUN; j++) {
            sums[query].at[j] *= factor;
        }
    }
    UNROLL
    for (int i = 0; i < OWN_VALUES; i++) {
        Run<FLOAT_RUN> value = decode_run<FLOAT_RUN>(raw.runs[i], v.source.dtype);
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            float weight = run_of(shared.weights[own + i]).at[query];
            UNROLL
            for (int j = 0; j < FLOAT_RUN; j++) {
                float sum = multiply_add(weight, value.at[j], sums[query].at[j]);
                sums[query].at[j] = MASKED && weight == HIDDEN ? sums[query].at[j] : sum;
            }
        }
    }
}

/* Queries that do not exist are zeros. */
FUNCTION void share_query(constant AttentionArguments &args, Source q, long start, Shared shared,
                          QueryTile tile, int query, int lane) {
    int size = query < tile.count ? args.key_size : 0;
    NO_UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        int column = block * ATTENTION_BLOCK + lane * FLOAT_RUN;
        shared.queries[query * QUERY_QUADS + column / FLOAT_RUN] =
            quad_of(load_run<FLOAT_RUN>(q, start + column * args.q_strides[3], args.q_strides[3],
                                        smaller(size - column, FLOAT_RUN)));
    }
}

FUNCTION threadgroup float *score_part(Shared shared, int simd_group, int query, int lane) {
    return (threadgroup float *)shared.parts + (simd_group * QUERIES + query) * SIMD_LANES + lane;
}

/* Each lane has a key of its own, and keeps the weight of its own keys. */
FUNCTION void weigh_keys(constant AttentionArguments &args, Shared shared, int query, int lane,
                         float bias, thread Softmax &softmax) {
    float product = 0.0f;
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        product += *score_part(shared, i, query, lane);
    }
    bool is_hidden = bias == negative_infinity();
    float score = is_hidden ? bias : score_of(args, product) + bias;
    float greatest = reduce_lanes<LARGER>(larger(softmax.greatest, score), SIMD_LANES);
    float factor = weight_of(softmax.greatest, greatest), weight = weight_of(score, greatest);
    softmax.greatest = greatest;
    softmax.weight = multiply_add(softmax.weight, factor, weight);
    ((threadgroup float *)shared.weights)[lane * QUERIES + query] = is_hidden ? HIDDEN : weight;
    if (lane == 0) {
        ((threadgroup float *)shared.factors)[query] = factor;
    }
}

KERNEL(portable_attention, ATTENTION_THREADS, AttentionArguments, ATTENTION_BUFFERS) {
    BEGIN_KERNEL_EARLY;
    SHARED float4 queries[QUERIES * QUERY_QUADS];
    SHARED float4 parts[SIMD_GROUPS * ATTENTION_THREADS];
    SHARED float4 weights[SIMD_LANES];
    SHARED float4 factors[1];
    SHARED long begins[QUERIES];
    SHARED long ends[QUERIES];
    Shared shared = {queries, parts, weights, factors};
    if (group >= args.groups) {
        return;
    }
    long number = group;
    long slice = take_coordinate(number, args.slices);
    QueryTile tile = query_tile(args, number, QUERIES);
    Worker worker = {(int)member / SIMD_LANES, (int)member % SIMD_LANES};
    Cache k = open_keys(args, k_bytes, table_bytes, tile);
    Cache v = open_values(args, v_bytes, table_bytes, tile);
    /* Each SIMD group keeps the softmax of one query. */
    int own = worker.simd_group;
    long q_start = query_start(args, args.q_strides, tile, own);
    long mask_start = query_start(args, args.mask_strides, tile, own);
    follow_earlier_kernels();
    share_query(args, open_source(q_bytes, args.q), q_start, shared, tile, own, worker.lane);
    Sight sight = sight_of(args, position_bytes, fault_bytes, tile, own);
    if (worker.lane == 0) {
        begins[own] = sight.begin;
        ends[own] = sight.end;
    }
    group_barrier();
    Sight by_any = sight, by_all = sight;
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        by_any.begin = smaller(by_any.begin, (long)begins[query]);
        by_any.end = larger(by_any.end, (long)ends[query]);
        by_all.begin = larger(by_all.begin, (long)begins[query]);
        by_all.end = smaller(by_all.end, (long)ends[query]);
    }
    by_any.begin = walk_start(args, by_any.begin);
    Sight range = slice_of(args, by_any, slice, SIMD_LANES);
    if (range.begin >= range.end && slice > 0) {
        store_empty_records(args, out_bytes, tile, QUERIES, slice, member);
        return;
    }

    check_blocks(args, k, range.begin, range.end, member, ATTENTION_THREADS, fault_bytes);
    Sums sums = {};
    Softmax softmax = {negative_infinity(), 0.0f};
    for (long first = range.begin; first < range.end; first += SIMD_LANES) {
        int count = count_before(first, range.end, SIMD_LANES);
        long key = first + worker.lane;
        float bias = negative_infinity();
        if (key >= sight.begin && key < sight.end) {
            bias = load_bias(open_source(mask_bytes, args.mask), mask_start + key);
        }
        RawKeys keys = fetch_keys(args, k, worker, first, count, 0);
        RawValues values = fetch_values(args, v, worker, first, count, 0);
        float scores[QUERIES] = {};
        add_scores(shared, k, keys, worker, 0, scores);
        NO_UNROLL
        for (int block = 1; block < BLOCKS && block * ATTENTION_BLOCK < k.size; block++) {
            add_scores(shared, k, fetch_keys(args, k, worker, first, count, block), worker, block,
                       scores);
        }
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            *score_part(shared, worker.simd_group, query, worker.lane) = scores[query];
        }
        group_barrier();
        weigh_keys(args, shared, own, worker.lane, bias, softmax);
        group_barrier();
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            if (block > 0) {
                values = fetch_values(args, v, worker, first, count, block);
            }
            /* Values past `count` were fetched as zeros, which need no mask. */
            if (BLOCKS == 1 && args.mask.dtype == ABSENT && first >= by_all.begin &&
                first + count <= by_all.end) {
                add_values<false>(shared, v, values, worker, sums.at[block]);
            } else {
                add_values<true>(shared, v, values, worker, sums.at[block]);
            }
        }
    }

    /* Each SIMD group adds up all the groups' sums for its own query. */
    softmax.weight = reduce_lanes<REDUCE_SUM>(softmax.weight, SIMD_LANES);
    UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        if (block > 0) {
            group_barrier();
        }
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            parts[query * ATTENTION_THREADS + member] = quad_of(sums.at[block][query]);
        }
        group_barrier();
        Run<FLOAT_RUN> total = {};
        UNROLL
        for (int part = 0; part < SIMD_GROUPS; part++) {
            int at = own * ATTENTION_THREADS + part * SIMD_LANES + worker.lane;
            total = add_runs<FLOAT_RUN>(total, run_of(parts[at]));
        }
        store_block(args, out_bytes, tile, own, slice,
                    block * ATTENTION_BLOCK + worker.lane * FLOAT_RUN, softmax, total);
    }
}
