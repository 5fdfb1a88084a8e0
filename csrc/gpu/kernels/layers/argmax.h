/* The column of each row's greatest value, or least. Where rows are sliced, this leaves each
 * slice's Greatest in the workspace, and runs again with FINISH to choose among those. */
#include "gpu/kernels/common/teams.h"

#if FINISH || INTEGERS
typedef ulong Key;
#else
typedef uint Key;
#endif

FUNCTION Key swap_keys(Key key, int mask) {
    return sizeof(Key) == 8 ? (Key)swap_longs((long)key, mask) : (Key)swap_lanes((uint)key, mask);
}

struct Best {
    long column;
    Key key;
};

/* Sorts like the value, with NaN last and both zeros alike. No value has the key 0. */
FUNCTION uint key_of(float value, bool negates) {
    uint bits = float_to_bits(value) ^ (negates ? 0x80000000u : 0u), magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) {
        return 0xffffffffu;
    }
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

FUNCTION void consider(thread Best &best, Key key, long column) {
    if (key > best.key || (key == best.key && column < best.column)) {
        best.key = key;
        best.column = column;
    }
}

/* If every key is 0, the answer is column 0, which is where each search starts. */
FUNCTION Best search_integers(Team team, Source source, long row_start, long stride,
                              bool seeks_least) {
    const int batch = ROW_RUNS * FLOAT_RUN;
    ulong flips = (is_signed_integer(source.dtype) ? 1UL << (width_of(source.dtype) - 1) : 0UL) ^
                  (seeks_least ? ~0UL : 0UL);
    Best best = {0, 0};
    for (long first = team.begin + team.rank; first < team.end; first += batch * team.threads) {
        ulong bits[batch];
        UNROLL
        for (int i = 0; i < batch; i++) {
            long column = smaller(first + i * team.threads, team.end - 1);
            bits[i] = load_bits(source, row_start + column * stride);
        }
        UNROLL
        for (int i = 0; i < batch; i++) {
            if (first + i * team.threads < team.end && (Key)(bits[i] ^ flips) > best.key) {
                best.key = (Key)(bits[i] ^ flips);
                best.column = first + i * team.threads;
            }
        }
    }
    return best;
}

FUNCTION Best search_floats(Team team, Source source, long row_start, long stride,
                            bool seeks_least) {
    Best best = {0, 0};
    for (long start = team.begin; start < team.end; start += pass_length(team)) {
        Pass pass = pass_at(team, start);
        PassValues x = load_pass(pass, source, row_start, stride);
        int found = -1;
        UNROLL
        for (int run = 0; run < ROW_RUNS; run++) {
            UNROLL
            for (int i = 0; i < FLOAT_RUN; i++) {
                uint key = key_of(x.runs[run].at[i], seeks_least);
                if (i < run_count(pass, run) && key > best.key) {
                    best.key = key;
                    found = run * pass.step + i;
                }
            }
        }
        best.column = found < 0 ? best.column : pass.first + found;
    }
    return best;
}

KERNEL(portable_argmax, GROUP_THREADS, RowArguments, WRITES(out_bytes, 1), READS(source_bytes, 2)) {
    BEGIN_KERNEL_EARLY;
    SHARED Key keys[SIMD_GROUPS];
    SHARED long columns[SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Place place = locate(args.walk, team.row);
    Best best = {0, 0};
    follow_earlier_kernels();
    if (FINISH) {
        const device Greatest *slices =
            (const device Greatest *)source_bytes + team.row * args.teams.length;
        for (long slice = team.rank; slice < team.end; slice += team.threads) {
            consider(best, (Key)slices[slice].key, slices[slice].column);
        }
    } else if (INTEGERS) {
        best = search_integers(team, open_source(source_bytes, args.source), place.at[1],
                               args.source_stride, args.seeks_least != 0);
    } else {
        best = search_floats(team, open_source(source_bytes, args.source), place.at[1],
                             args.source_stride, args.seeks_least != 0);
    }

    for (int mask = 1; mask < smaller(team.threads, SIMD_LANES); mask *= 2) {
        long column = swap_longs(best.column, mask);
        consider(best, swap_keys(best.key, mask), column);
    }
    if (team.threads > SIMD_LANES) {
        if (member % SIMD_LANES == 0) {
            keys[member / SIMD_LANES] = best.key;
            columns[member / SIMD_LANES] = best.column;
        }
        group_barrier();
        for (int i = 1; team.leads && i < team.threads / SIMD_LANES; i++) {
            consider(best, keys[team.first_simd_group + i], columns[team.first_simd_group + i]);
        }
    }

    if (team.leads && args.teams.slices.value == 1) {
        store_bits(open_destination(out_bytes, args.out), place.at[0], (ulong)best.column);
    } else if (team.leads) {
        device Greatest *partial =
            (device Greatest *)out_bytes + (team.row * args.teams.slices.value + team.slice);
        partial->key = best.key;
        partial->column = best.column;
    }
}
