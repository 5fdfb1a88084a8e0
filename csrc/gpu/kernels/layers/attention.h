/* Attention for QUERIES queries over one slice of their keys, for heads of up to BLOCKS blocks.
 * WIDE says that rows of keys and values are whole, aligned runs.
 *
 * A step takes a key for each lane. The SIMD groups first share out the keys' columns, to score
 * them; then the queries, to keep their running softmax; then the values, to add them up. */
#include "gpu/kernels/layers/queries.h"

#define SIMD_GROUPS (ATTENTION_THREADS / SIMD_LANES)
#define OWN_QUERIES (QUERIES / SIMD_GROUPS)
#define KEY_RUN 8
#define KEY_RUNS (ATTENTION_BLOCK / KEY_RUN / SIMD_GROUPS)
#define OWN_VALUES (SIMD_LANES / SIMD_GROUPS)

#define RESIDENT_GROUPS (QUERIES * BLOCKS == FEW_QUERIES ? 4 : BLOCKS == 1 ? 3 : 0)

#define QUERY_QUADS (BLOCKS * SIMD_LANES)

struct Shared {
    threadgroup float4 *queries; /* [QUERIES][QUERY_QUADS] */
    threadgroup float4 *parts;   /* each SIMD group's part of the scores, and at last of the sums */
    threadgroup float4 *weights; /* as floats, [key][query] */
    threadgroup float4 *factors; /* as floats, how much each query's sums shrink at this step */
    threadgroup long *seen;      /* how many keys each query sees */
};

struct Worker {
    int simd_group, lane;
};

/* The keys or the values. */
struct Cache {
    Source source;
    long start, row_stride, column_stride;
    int size;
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

FUNCTION Cache open_cache(const device uchar *bytes, constant Operand &operand,
                          constant int64_t *strides, int size, QueryTile tile) {
    Cache cache = {open_source(bytes, operand),
                   tile.batch * strides[0] + tile.key_head * strides[1], strides[2], strides[3],
                   size};
    return cache;
}

template <int N>
FUNCTION RawRun<N> fetch_cached(Cache cache, long row_start, int column, bool exists) {
    RawRun<N> raw = {};
    if (exists && column < cache.size) {
        raw = WIDE ? fetch_wide_run<N>(cache.source, row_start + column)
                   : fetch_run<N>(cache.source, row_start + column * cache.column_stride,
                                  cache.column_stride, smaller(cache.size - column, N));
    }
    return raw;
}

/* Pairs of runs fill a cache sector, and a short head still has work for every SIMD group. */
FUNCTION int key_column(Worker worker, int block, int run) {
    return block * ATTENTION_BLOCK +
           ((run / 2 * SIMD_GROUPS + worker.simd_group) * 2 + run % 2) * KEY_RUN;
}

FUNCTION RawKeys fetch_keys(Cache k, Worker worker, long first, int count, int block) {
    RawKeys raw;
    long row_start = k.start + (first + worker.lane) * k.row_stride;
    UNROLL
    for (int run = 0; run < KEY_RUNS; run++) {
        raw.runs[run] = fetch_cached<KEY_RUN>(k, row_start, key_column(worker, block, run),
                                              worker.lane < count);
    }
    return raw;
}

FUNCTION RawValues fetch_values(Cache v, Worker worker, long first, int count, int block) {
    RawValues raw;
    int own = worker.simd_group * OWN_VALUES;
    long row_start = v.start + (first + own) * v.row_stride;
    UNROLL
    for (int i = 0; i < OWN_VALUES; i++, row_start += v.row_stride) {
        raw.runs[i] = fetch_cached<FLOAT_RUN>(
            v, row_start, block * ATTENTION_BLOCK + worker.lane * FLOAT_RUN, own + i < count);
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

/* With MASKED, query i takes only the first seen[i] of the SIMD group's values, since the others
 * may hold NaN. */
template <bool MASKED>
FUNCTION void add_values(Shared shared, Cache v, RawValues raw, Worker worker, long first,
                         thread Run<FLOAT_RUN> *sums) {
    int own = worker.simd_group * OWN_VALUES, seen[QUERIES];
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        float factor = run_of(shared.factors[query / 4]).at[query % 4];
        seen[query] =
            MASKED ? count_before(first + own, shared.seen[query], OWN_VALUES) : OWN_VALUES;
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
            float weight =
                run_of(shared.weights[(own + i) * OWN_QUERIES + query / 4]).at[query % 4];
            UNROLL
            for (int j = 0; j < FLOAT_RUN; j++) {
                float sum = multiply_add(weight, value.at[j], sums[query].at[j]);
                sums[query].at[j] = i < seen[query] ? sum : sums[query].at[j];
            }
        }
    }
}

/* Queries that do not exist are zeros. */
FUNCTION void share_query(constant AttentionArguments &args, Source q, long start, Shared shared,
                          QueryTile tile, int query, int lane) {
    int size = tile.first + query < args.queries ? args.key_size : 0;
    NO_UNROLL
    for (int block = 0; block < BLOCKS; block++) {
        int column = block * ATTENTION_BLOCK + lane * FLOAT_RUN;
        shared.queries[query * QUERY_QUADS + column / FLOAT_RUN] =
            quad_of(load_run<FLOAT_RUN>(q, start + column * args.q_strides[3], args.q_strides[3],
                                        smaller(size - column, FLOAT_RUN)));
    }
}

/* A query's softmax so far. Each lane has the weight of its own keys. */
struct Softmax {
    float greatest, weight;
};

FUNCTION threadgroup float *score_part(Shared shared, int simd_group, int query, int lane) {
    return (threadgroup float *)shared.parts + (simd_group * QUERIES + query) * SIMD_LANES + lane;
}

FUNCTION void weigh_keys(Shared shared, float scale, int query, int lane, long first,
                         thread Softmax &softmax) {
    float score = 0.0f;
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        score += *score_part(shared, i, query, lane);
    }
    score = first + lane < shared.seen[query] ? score * scale : negative_infinity();
    float greatest = reduce_lanes<LARGER>(larger(softmax.greatest, score), SIMD_LANES);
    float factor = weight_of(softmax.greatest, greatest), weight = weight_of(score, greatest);
    softmax.greatest = greatest;
    softmax.weight = multiply_add(softmax.weight, factor, weight);
    ((threadgroup float *)shared.weights)[lane * QUERIES + query] = weight;
    if (lane == 0) {
        ((threadgroup float *)shared.factors)[query] = factor;
    }
}

/* Stores a block of a query's result, or of its slice's record. */
FUNCTION void store_block(constant AttentionArguments &args, device uchar *out_bytes,
                          QueryTile tile, int query, long slice, int column, Softmax softmax,
                          Run<FLOAT_RUN> sums) {
    if (tile.first + query >= args.queries || column >= args.value_size) {
        return;
    }
    if (args.slices.value > 1) {
        device float4 *record =
            (device float4 *)out_bytes + record_at(args, tile.first_record + query, slice);
        if (column == 0) {
            float4 header = {softmax.greatest, softmax.weight, 0.0f, 0.0f};
            record[0] = header;
        }
        record[1 + column / FLOAT_RUN] = quad_of(sums);
    } else {
        store_means(args, out_bytes, tile, query, column, sums, softmax.weight);
    }
}

KERNEL(portable_attention, ATTENTION_THREADS, AttentionArguments, WRITES(out_bytes, 1),
       READS(q_bytes, 2), READS(k_bytes, 3), READS(v_bytes, 4), READS(position_bytes, 5),
       WRITES(fault_bytes, 6)) {
    BEGIN_KERNEL_EARLY;
    SHARED float4 queries[QUERIES * QUERY_QUADS];
    SHARED float4 parts[SIMD_GROUPS * ATTENTION_THREADS];
    SHARED float4 weights[SIMD_LANES * OWN_QUERIES];
    SHARED float4 factors[OWN_QUERIES];
    SHARED long seen[QUERIES];
    Shared shared = {queries, parts, weights, factors, seen};
    if (group >= args.groups) {
        return;
    }
    long number = group;
    long slice = take_coordinate(number, args.slices);
    QueryTile tile = query_tile(args, number, QUERIES);
    Worker worker = {(int)member / SIMD_LANES, (int)member % SIMD_LANES};
    Cache k = open_cache(k_bytes, args.k, args.k_strides, args.key_size, tile);
    Cache v = open_cache(v_bytes, args.v, args.v_strides, args.value_size, tile);
    NO_UNROLL
    for (int query = worker.simd_group; query < QUERIES; query += SIMD_GROUPS) {
        long position_start = position_at(args, tile, query);
        long start = query_start(args, args.q_strides, tile, query);
        follow_earlier_kernels();
        ulong position = load_bits(open_source(position_bytes, args.positions), position_start);
        share_query(args, open_source(q_bytes, args.q), start, shared, tile, query, worker.lane);
        if (worker.lane == 0) {
            long last = decode_integer(position, args.positions.dtype);
            shared.seen[query] =
                check_index(last, args.positions.dtype, args.range, fault_bytes) + 1;
        }
    }
    group_barrier();
    long fewest = shared.seen[0], most = fewest;
    UNROLL
    for (int query = 1; query < QUERIES; query++) {
        fewest = smaller(fewest, (long)shared.seen[query]);
        most = larger(most, (long)shared.seen[query]);
    }
    long slice_length =
        (divide(most + args.slices.value - 1, args.slices) + SIMD_LANES - 1) & -SIMD_LANES;
    long begin = slice * slice_length, end = smaller(begin + slice_length, most);
    if (begin >= end && slice > 0) {
        if (member < QUERIES && tile.first + member < args.queries) {
            float4 header = {negative_infinity(), 0.0f, 0.0f, 0.0f};
            ((device float4 *)out_bytes)[record_at(args, tile.first_record + member, slice)] =
                header;
        }
        return;
    }

    Sums sums = {};
    Softmax softmaxes[OWN_QUERIES] = {};
    UNROLL
    for (int i = 0; i < OWN_QUERIES; i++) {
        softmaxes[i].greatest = negative_infinity();
    }
    for (long first = begin; first < end; first += SIMD_LANES) {
        int count = count_before(first, end, SIMD_LANES);
        RawKeys keys = fetch_keys(k, worker, first, count, 0);
        RawValues values = fetch_values(v, worker, first, count, 0);
        float scores[QUERIES] = {};
        add_scores(shared, k, keys, worker, 0, scores);
        NO_UNROLL
        for (int block = 1; block < BLOCKS && block * ATTENTION_BLOCK < k.size; block++) {
            add_scores(shared, k, fetch_keys(k, worker, first, count, block), worker, block,
                       scores);
        }
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            *score_part(shared, worker.simd_group, query, worker.lane) = scores[query];
        }
        group_barrier();
        UNROLL
        for (int i = 0; i < OWN_QUERIES; i++) {
            weigh_keys(shared, args.scale, i * SIMD_GROUPS + worker.simd_group, worker.lane, first,
                       softmaxes[i]);
        }
        group_barrier();
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            if (block > 0) {
                values = fetch_values(v, worker, first, count, block);
            }
            /* Values past `count` were fetched as zeros, which need no mask. */
            if (BLOCKS == 1 && first + count <= fewest) {
                add_values<false>(shared, v, values, worker, first, sums.at[block]);
            } else {
                add_values<true>(shared, v, values, worker, first, sums.at[block]);
            }
        }
    }

    /* Adds up the SIMD groups' sums, for one query of each group at a time. */
    UNROLL
    for (int i = 0; i < OWN_QUERIES; i++) {
        softmaxes[i].weight = reduce_lanes<REDUCE_SUM>(softmaxes[i].weight, SIMD_LANES);
        UNROLL
        for (int block = 0; block < BLOCKS; block++) {
            if (i + block > 0) {
                group_barrier();
            }
            UNROLL
            for (int owner = 0; owner < SIMD_GROUPS; owner++) {
                parts[owner * ATTENTION_THREADS + member] =
                    quad_of(sums.at[block][i * SIMD_GROUPS + owner]);
            }
            group_barrier();
            Run<FLOAT_RUN> total = {};
            UNROLL
            for (int part = 0; part < SIMD_GROUPS; part++) {
                int at = worker.simd_group * ATTENTION_THREADS + part * SIMD_LANES + worker.lane;
                total = add_runs<FLOAT_RUN>(total, run_of(parts[at]));
            }
            store_block(args, out_bytes, tile, i * SIMD_GROUPS + worker.simd_group, slice,
                        block * ATTENTION_BLOCK + worker.lane * FLOAT_RUN, softmaxes[i], total);
        }
    }
}
