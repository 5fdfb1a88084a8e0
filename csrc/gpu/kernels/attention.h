/* Attention for a few queries over one slice of their keys. A team of lanes holds one key and value
 * at a time, RUNS runs in each lane, and keeps a running softmax; the teams are merged last. */
#include "queries.h"

#define QUERIES (ATTENTION_QUERIES / RUNS)
#define HEAD_LIMIT (RUNS * SIMD_LANES * ATTENTION_RUN)
#define KEYS_IN_FLIGHT (2 / RUNS)
#define SIMD_GROUPS (ATTENTION_THREADS / SIMD_LANES)

struct RawPart {
    RawRun<ATTENTION_RUN> runs[RUNS];
};

/* A lane's part of a query, a key or a value. */
struct Part {
    float at[RUNS * ATTENTION_RUN];
};

struct Running {
    float greatest, weight;
    Part sums;
};

FUNCTION RawPart fetch_part(Source source, long start, long stride, int column, int size) {
    RawPart raw;
    UNROLL
    for (int run = 0; run < RUNS; run++) {
        int first = column + run * ATTENTION_RUN;
        raw.runs[run] = fetch_run<ATTENTION_RUN>(source, start + first * stride, stride,
                                                 smaller(size - first, ATTENTION_RUN));
    }
    return raw;
}

FUNCTION Part decode_part(RawPart raw, int dtype) {
    Part part;
    UNROLL
    for (int run = 0; run < RUNS; run++) {
        Run<ATTENTION_RUN> values = decode_run<ATTENTION_RUN>(raw.runs[run], dtype);
        UNROLL
        for (int i = 0; i < ATTENTION_RUN; i++) {
            part.at[run * ATTENTION_RUN + i] = values.at[i];
        }
    }
    return part;
}

FUNCTION float dot_parts(Part a, Part b) {
    float sum = 0.0f;
    UNROLL
    for (int i = 0; i < RUNS * ATTENTION_RUN; i++) {
        sum = multiply_add(a.at[i], b.at[i], sum);
    }
    return sum;
}

FUNCTION void raise_greatest(thread Running &running, float greatest) {
    float factor = weight_of(running.greatest, greatest);
    running.greatest = greatest;
    running.weight *= factor;
    UNROLL
    for (int i = 0; i < RUNS * ATTENTION_RUN; i++) {
        running.sums.at[i] *= factor;
    }
}

/* Takes in the first `seen` of the keys in flight. The others may hold NaN. */
FUNCTION void attend(thread Running &running, const thread float *scores, const thread Part *values,
                     long seen) {
    float greatest = running.greatest;
    UNROLL
    for (int key = 0; key < KEYS_IN_FLIGHT; key++) {
        greatest = key < seen ? larger(greatest, scores[key]) : greatest;
    }
    raise_greatest(running, greatest);
    UNROLL
    for (int key = 0; key < KEYS_IN_FLIGHT; key++) {
        if (key < seen) {
            float weight = weight_of(scores[key], greatest);
            running.weight += weight;
            UNROLL
            for (int i = 0; i < RUNS * ATTENTION_RUN; i++) {
                running.sums.at[i] = multiply_add(weight, values[key].at[i], running.sums.at[i]);
            }
        }
    }
}

/* Leaves the whole SIMD group's totals in every team. */
FUNCTION void merge_teams(thread Running *running, uint lanes) {
    for (uint mask = lanes; mask < SIMD_LANES; mask *= 2) {
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            thread Running &own = running[query];
            raise_greatest(own, larger(own.greatest, swap_floats(own.greatest, mask)));
            own.weight += swap_floats(own.weight, mask);
            UNROLL
            for (int i = 0; i < RUNS * ATTENTION_RUN; i++) {
                own.sums.at[i] += swap_floats(own.sums.at[i], mask);
            }
        }
    }
}

KERNEL(portable_attention, ATTENTION_THREADS, AttentionArguments, ATTENTION_BUFFERS) {
    BEGIN_KERNEL;
    SHARED float sums[SIMD_GROUPS][QUERIES][HEAD_LIMIT];
    SHARED float greatests[SIMD_GROUPS][QUERIES];
    SHARED float weights[SIMD_GROUPS][QUERIES];
    if (group >= args.groups) {
        return;
    }
    long number = group;
    long slice = take_coordinate(number, args.slices);
    QueryTile tile = query_tile(args, number, QUERIES);
    int count = count_before(tile.first, args.queries, QUERIES);
    int simd_group = member / SIMD_LANES, lane = member % SIMD_LANES;
    uint lanes = 1u << args.lane_shift;
    int column = (int)(member & (lanes - 1)) * RUNS * ATTENTION_RUN;
    device float *partials = (device float *)out_bytes;

    long seen[QUERIES], longest = 0;
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        /* The heads of one token have one position. */
        bool same_token =
            query > 0 && query < count && token_of(args, tile, query) == token_of(args, tile, 0);
        seen[query] =
            same_token ? seen[0] : keys_seen(args, position_bytes, fault_bytes, tile, query);
        longest = larger(longest, seen[query]);
    }
    int step = (ATTENTION_THREADS >> args.lane_shift) * KEYS_IN_FLIGHT;
    long slice_length =
        (divide(longest + args.slices.value - 1, args.slices) + step - 1) & -(long)step;
    long begin = slice * slice_length, end = smaller(begin + slice_length, longest);
    if (begin >= end && args.slices.value > 1) {
        if ((int)member < count) {
            long at = partial_at(args, tile.first_partial + member, slice);
            partials[at] = negative_infinity();
            partials[at + 1] = 0.0f;
        }
        return;
    }

    Source q = open_source(q_bytes, args.q), k = open_source(k_bytes, args.k),
           v = open_source(v_bytes, args.v);
    RawPart raw_queries[QUERIES];
    Running running[QUERIES] = {};
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        raw_queries[query] =
            fetch_part(q, query_start(args, args.q_strides, tile, query), args.q_strides[3], column,
                       query < count ? args.key_size : 0);
        running[query].greatest = negative_infinity();
    }
    long k_start = keys_start(args.k_strides, tile), v_start = keys_start(args.v_strides, tile);

    for (long start = begin; start < end; start += step) {
        long first = start + (member >> args.lane_shift) * KEYS_IN_FLIGHT;
        RawPart raw_keys[KEYS_IN_FLIGHT], raw_values[KEYS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < KEYS_IN_FLIGHT; i++) {
            long key = first + i;
            raw_keys[i] = fetch_part(k, k_start + key * args.k_strides[2], args.k_strides[3],
                                     column, key < end ? args.key_size : 0);
            raw_values[i] = fetch_part(v, v_start + key * args.v_strides[2], args.v_strides[3],
                                       column, key < end ? args.value_size : 0);
        }
        Part keys[KEYS_IN_FLIGHT], values[KEYS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < KEYS_IN_FLIGHT; i++) {
            keys[i] = decode_part(raw_keys[i], k.dtype);
            values[i] = decode_part(raw_values[i], v.dtype);
        }
        float scores[QUERIES][KEYS_IN_FLIGHT];
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            Part part = decode_part(raw_queries[query], q.dtype);
            UNROLL
            for (int i = 0; i < KEYS_IN_FLIGHT; i++) {
                scores[query][i] = dot_parts(part, keys[i]) * args.scale;
            }
        }
        for (uint mask = 1; mask < lanes; mask *= 2) {
            UNROLL
            for (int query = 0; query < QUERIES; query++) {
                UNROLL
                for (int i = 0; i < KEYS_IN_FLIGHT; i++) {
                    scores[query][i] += swap_floats(scores[query][i], mask);
                }
            }
        }
        UNROLL
        for (int query = 0; query < QUERIES; query++) {
            attend(running[query], scores[query], values, seen[query] - first);
        }
    }

    merge_teams(running, lanes);
    UNROLL
    for (int query = 0; query < QUERIES; query++) {
        if (lane == 0) {
            greatests[simd_group][query] = running[query].greatest;
            weights[simd_group][query] = running[query].weight;
        }
        if (lane < (int)lanes) {
            UNROLL
            for (int i = 0; i < RUNS * ATTENTION_RUN; i++) {
                sums[simd_group][query][column + i] = running[query].sums.at[i];
            }
        }
    }
    group_barrier();

    /* A SIMD group finishes each query. */
    int query = simd_group;
    if (query >= count) {
        return;
    }
    float greatest = negative_infinity(), weight = 0.0f, factors[SIMD_GROUPS];
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        greatest = larger(greatest, (float)greatests[i][query]);
    }
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        factors[i] = weight_of(greatests[i][query], greatest);
        weight = multiply_add(factors[i], weights[i][query], weight);
    }
    bool is_whole = args.slices.value == 1;
    long at = is_whole ? query_start(args, args.out_strides, tile, query)
                       : partial_at(args, tile.first_partial + query, slice);
    if (!is_whole && lane == 0) {
        partials[at] = greatest;
        partials[at + 1] = weight;
    }
    for (int e = lane; e < args.value_size; e += SIMD_LANES) {
        float sum = 0.0f;
        UNROLL
        for (int i = 0; i < SIMD_GROUPS; i++) {
            sum = multiply_add(factors[i], sums[i][query][e], sum);
        }
        if (is_whole) {
            store_float(open_destination(out_bytes, args.out), at + e * args.out_strides[3],
                        weighted_mean(sum, weight));
        } else {
            partials[at + PARTIAL_HEADER + e] = sum;
        }
    }
}
