/* Draws a column from each row, with no sorting. The parts' records settle a plain draw. A limit
 * takes passes over the row, which skip the parts that have no logit great enough.
 *
 * top_k becomes a least logit, which a search finds. For top_p the winner of the race is tested
 * instead: if the greater logits hold too much, they alone race again. */
#include "gpu/kernels/ordered/race.h"

#define SEARCH_WAYS 16

struct Parts {
    const device SamplePart *records;
    long count;
    int member;
    threadgroup float
        *scratch; /* SEARCH_WAYS for each SIMD group, and at least one for each thread */
};

/* Sorts like a value that is not NaN, with both zeros alike. */
FUNCTION uint key_of(float value) {
    uint bits = float_to_bits(value), magnitude = bits & 0x7fffffffu;
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

/* These two give every thread the result over all of them. */
FUNCTION Leader leader_of_threads(Parts parts, Leader own) {
    own = leader_of_lanes(own);
    threadgroup uint *columns = (threadgroup uint *)parts.scratch + SIMD_GROUPS;
    group_barrier();
    if (parts.member % SIMD_LANES == 0) {
        parts.scratch[parts.member / SIMD_LANES] = own.score;
        columns[parts.member / SIMD_LANES] = own.column;
    }
    group_barrier();
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        consider(own, parts.scratch[i], columns[i]);
    }
    return own;
}

FUNCTION float sum_of_threads(Parts parts, float own) {
    Team all = {0, 0, 0, 0, GROUP_THREADS, parts.member, 0, false};
    group_barrier();
    return reduce_team<REDUCE_SUM>(all, own, parts.scratch);
}

/* A SIMD group's parts are every SIMD_GROUPS-th. Its lanes look at 32 of their records at once. */
struct Cursor {
    long part, batch_end;
    uint wanted; /* a bit for each part from `part` on that has a key of `least` or more */
};

FUNCTION Cursor open_cursor(Parts parts) {
    Cursor cursor = {0, parts.member / SIMD_LANES, 0};
    return cursor;
}

FUNCTION bool find_next_part(Parts parts, uint least, thread Cursor &cursor) {
    cursor.wanted &= ~1u;
    while (cursor.wanted == 0 && cursor.batch_end < parts.count) {
        int lane = parts.member % SIMD_LANES;
        cursor.part = cursor.batch_end;
        cursor.batch_end += GROUP_THREADS;
        long own = cursor.part + lane * SIMD_GROUPS;
        bool is_wanted = own < parts.count && key_of(parts.records[own].greatest.score) >= least;
        cursor.wanted = (is_wanted ? 1u : 0u) << lane;
        UNROLL
        for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
            cursor.wanted |= swap_lanes(cursor.wanted, mask);
        }
    }
    for (; cursor.wanted != 0 && (cursor.wanted & 1) == 0; cursor.wanted >>= 1) {
        cursor.part += SIMD_GROUPS;
    }
    return cursor.wanted != 0;
}

/* At least `count` logits reach the result: it is the count-th of the threads' own greatest. */
FUNCTION uint first_bound(Parts parts, float own, uint count) {
    uint reaching = 0;
    group_barrier();
    parts.scratch[parts.member] = own;
    group_barrier();
    for (int i = 0; i < GROUP_THREADS; i++) {
        reaching += parts.scratch[i] >= own ? 1 : 0;
    }
    Leader bound = {reaching >= count ? own : negative_infinity(), 0};
    return key_of(leader_of_threads(parts, bound).score);
}

/* A key that the `count` greatest logits and their equals reach, and no other. Each pass counts at
 * SEARCH_WAYS keys from `low` to `high`, and keeps the range in which it lies. */
FUNCTION uint find_least(thread const Row &row, Parts parts, uint low, uint high, uint count) {
    threadgroup uint *totals = (threadgroup uint *)parts.scratch;
    while (low < high) {
        uint step = (high - low) / SEARCH_WAYS + 1, counts[SEARCH_WAYS] = {};
        for (Cursor cursor = open_cursor(parts); find_next_part(parts, low + step, cursor);) {
            Run<LANE_COLUMNS> logits = load_part(row, cursor.part);
            UNROLL
            for (int i = 0; i < LANE_COLUMNS; i++) {
                uint key = key_of(logits.at[i]);
                if (key > low) {
                    UNROLL
                    for (int way = 1; way < SEARCH_WAYS; way++) {
                        counts[way] += key - low >= way * step ? 1 : 0;
                    }
                }
            }
        }
        group_barrier();
        UNROLL
        for (int way = 1; way < SEARCH_WAYS; way++) {
            UNROLL
            for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
                counts[way] += swap_lanes(counts[way], mask);
            }
            if (row.lane == 0) {
                totals[way * SIMD_GROUPS + parts.member / SIMD_LANES] = counts[way];
            }
        }
        group_barrier();
        uint passed = 0;
        bool is_exact = false;
        for (int way = 1; way < SEARCH_WAYS; way++) {
            uint reaching = 0;
            UNROLL
            for (int i = 0; i < SIMD_GROUPS; i++) {
                reaching += totals[way * SIMD_GROUPS + i];
            }
            passed += reaching >= count ? 1 : 0;
            is_exact = is_exact || reaching == count;
        }
        low += passed * step;
        high = is_exact ? low : low + smaller(step - 1, high - low);
    }
    return low;
}

/* These two are over the logits whose keys are `least` or more. */
FUNCTION float total_weight(thread const Row &row, Parts parts, float greatest, uint least) {
    float total = 0.0f;
    for (Cursor cursor = open_cursor(parts); find_next_part(parts, least, cursor);) {
        Run<LANE_COLUMNS> logits = load_part(row, cursor.part);
        UNROLL
        for (int i = 0; i < LANE_COLUMNS; i++) {
            total += key_of(logits.at[i]) >= least ? weight_of(row, logits.at[i], greatest) : 0.0f;
        }
    }
    return sum_of_threads(parts, total);
}

FUNCTION uint run_race(thread const Row &row, Parts parts, float greatest, uint least) {
    Leader best = {-1.0f, 0};
    for (Cursor cursor = open_cursor(parts); find_next_part(parts, least, cursor);) {
        Run<LANE_COLUMNS> logits = load_part(row, cursor.part);
        UNROLL
        for (int i = 0; i < LANE_COLUMNS; i++) {
            float weight = weight_of(row, logits.at[i], greatest);
            if (key_of(logits.at[i]) >= least && weight >= row.min_p) {
                enter_race(row, best, weight, column_of(row, cursor.part, i));
            }
        }
        best = leader_of_lanes(best);
    }
    return leader_of_threads(parts, best).column;
}

/* The winner among all the logits, and their total weight. */
FUNCTION uint join_parts(thread const Row &row, Parts parts, float greatest, thread float &total) {
    Leader best = {-1.0f, 0};
    total = 0.0f;
    for (long part = parts.member; part < parts.count; part += GROUP_THREADS) {
        float factor = weight_of(row, parts.records[part].greatest.score, greatest);
        if (factor > 0.0f) {
            total = multiply_add(factor, parts.records[part].weight, total);
            consider(best, factor * parts.records[part].winner.score,
                     parts.records[part].winner.column);
        }
    }
    total = sum_of_threads(parts, total);
    return leader_of_threads(parts, best).column;
}

FUNCTION float logit_at(thread const Row &row, uint column) {
    return load_float(row.logits, row.start + column * row.stride);
}

/* A winner that the limits keep would also win among only the logits that they keep. */
FUNCTION uint draw(thread const Row &row, Parts parts, float own_greatest, float greatest) {
    float total;
    uint winner = join_parts(row, parts, greatest, total), least = 0;
    if (row.top_k > 0 && row.top_k < row.length) {
        uint low = first_bound(parts, own_greatest, (uint)row.top_k);
        least = find_least(row, parts, low, key_of(greatest), (uint)row.top_k);
        total = row.top_p < 1.0f ? total_weight(row, parts, greatest, least) : total;
    }
    float logit = logit_at(row, winner);
    bool is_kept = key_of(logit) >= least && weight_of(row, logit, greatest) >= row.min_p;
    while (true) {
        if (!is_kept) {
            winner = run_race(row, parts, greatest, least);
            logit = logit_at(row, winner);
        }
        if (row.top_p == 1.0f || !(logit < greatest) || key_of(logit) < least) {
            return winner;
        }
        least = key_of(logit) + 1;
        is_kept = total_weight(row, parts, greatest, least) < row.top_p * total;
        if (is_kept) {
            return winner;
        }
    }
}

KERNEL(portable_sample, GROUP_THREADS, SampleArguments, SAMPLE_BUFFERS, READS(part_bytes, 9)) {
    BEGIN_KERNEL;
    SHARED float scratch[GROUP_THREADS];
    if (group >= args.rows) {
        return;
    }
    Row row = OPEN_ROW(group);
    Parts parts = {(const device SamplePart *)part_bytes + group * args.parts.value,
                   args.parts.value, (int)member, scratch};
    Leader own = {negative_infinity(), 0};
    for (long part = member; part < parts.count; part += GROUP_THREADS) {
        consider(own, parts.records[part].greatest.score, parts.records[part].greatest.column);
    }
    Leader greatest = leader_of_threads(parts, own);
    long result = greatest.column;
    if (!(magnitude_of(greatest.score) < INFINITY) ||
        !are_valid_settings(row.temperature, row.top_p, row.min_p)) {
        result = -1;
    } else if (row.temperature > 0.0f) {
        result = draw(row, parts, own.score, greatest.score);
    }
    if (member == 0) {
        store_bits(open_destination(out_bytes, args.out), group * args.out_stride, (ulong)result);
    }
}
