/* Joins the values of an expression along some axes. With RUNS_ACROSS, the elements of an item are
 * terms of different results, and otherwise of one.
 *
 * Argmax is the maximum of 64-bit ranks. With RANKS_TERMS, each term becomes its key followed by
 * the complement of its place; with GIVES_PLACES, that place is what is stored. */
#define REDUCES 1
#include "gpu/kernels/common/lanes.h"
#include "gpu/kernels/expressions/evaluate.h"
#include "gpu/kernels/ordered/keys.h"

#ifndef NODES
#define REDUCTION args.reduction
#define RUNS_ACROSS 0
#define RANKS_TERMS 0
#define SEEKS_LEAST 0
#define GIVES_PLACES 0
#endif

/* Terms are joined in batches of this many steps, which keeps a long sum accurate. */
#define BATCH 64

FUNCTION Value join_values(constant ExpressionArguments &args, Value a, Value b) {
#define X(ID, name, exposure, function, ...)                                                       \
    REDUCTION == REDUCE_##ID ? apply_##function(DTYPE_OF(0), a, b, b):
    return MPSX_REDUCTION_TABLE(X) a;
#undef X
}

/* For a dtype of up to 32 bits. A NaN ranks highest either way. */
FUNCTION Value rank_of(Value term, int dtype, uint place) {
    uint flips = !SEEKS_LEAST ? 0u : is_float(dtype) ? 0x80000000u : ~0u;
    int widened = is_float(dtype) ? FLOAT32 : is_signed_integer(dtype) ? INT32 : UINT32;
    return (ulong)narrow_key((uint)term ^ flips, key_format(widened)) << 32 | ~place;
}

/* Every thread of the group must take part. */
FUNCTION Value join_team(constant ExpressionArguments &args, Value value, uint member,
                         threadgroup Value *scratch) {
    NO_UNROLL
    for (int bit = 0; bit < args.team_shift; bit++) {
        uint mask = 1u << (args.rank_shift + bit);
        Value other;
        if (mask >= SIMD_LANES) {
            group_barrier();
            scratch[member] = value;
            group_barrier();
            other = scratch[member ^ mask];
        } else if (is_float(DTYPE_OF(0))) {
            other = swap_lanes((uint)value, mask);
        } else {
            other = (Value)swap_longs((long)value, mask);
        }
        value = join_values(args, value, other);
    }
    return value;
}

KERNEL(portable_reduce, GROUP_THREADS, ExpressionArguments, WRITES(out_bytes, 1),
       SOURCE_PARAMETERS) {
    BEGIN_KERNEL_EARLY;
    FIND_SOURCES(buffers);
    SHARED Value scratch[GROUP_THREADS];
    enum { RESULTS = RUNS_ACROSS ? RUN : 1 };
    int team = 1 << args.team_shift, rank = (int)(member >> args.rank_shift) & (team - 1);
    long tile = group, slice = take_coordinate(tile, args.slices);
    long result =
        tile * (GROUP_THREADS >> args.team_shift) +
        (args.rank_shift == 0 ? member >> args.team_shift : member & ((1u << args.rank_shift) - 1));
    bool is_inside = result < args.results;
    Places origin = {};
    origin = advance(origin, args, 0, RANK, is_inside ? (INDEX)result : 0);
    INDEX next = (INDEX)(slice * args.slice_length) + rank;
    INDEX end =
        is_inside ? (INDEX)smaller((long)((slice + 1) * args.slice_length), (long)args.terms) : 0;
    follow_earlier_kernels();

    Value totals[RUN], recent[RESULTS];
    UNROLL
    for (int i = 0; i < RESULTS; i++) {
        totals[i] = (Value)args.identity;
    }
    while (next < end) {
        UNROLL
        for (int i = 0; i < RESULTS; i++) {
            recent[i] = (Value)args.identity;
        }
        NO_UNROLL
        for (int step = 0; step < BATCH && next < end; step++, next += IN_FLIGHT * team) {
            Item items[IN_FLIGHT] = {};
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++) {
                if (next + k * team < end) {
                    items[k] = fetch_item(args, buffers,
                                          advance(origin, args, RANK, TERM_RANK, next + k * team));
                }
            }
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++) {
                Value values[RUN];
                UNROLL
                for (int i = 0; i < RUN; i++) {
                    values[i] = evaluate(args, items[k], i);
                    if (RANKS_TERMS) {
                        uint term = (uint)(next + k * team);
                        values[i] =
                            rank_of(values[i], DTYPE_OF(1), RUNS_ACROSS ? term : term * RUN + i);
                    }
                    values[0] = i < RESULTS ? values[0] : join_values(args, values[0], values[i]);
                }
                UNROLL
                for (int i = 0; i < RESULTS; i++) {
                    recent[i] =
                        next + k * team < end ? join_values(args, recent[i], values[i]) : recent[i];
                }
            }
        }
        UNROLL
        for (int i = 0; i < RESULTS; i++) {
            totals[i] = join_values(args, totals[i], recent[i]);
        }
    }
    UNROLL
    for (int i = 0; i < RESULTS; i++) {
        totals[i] = join_team(args, totals[i], member, scratch);
        totals[i] = GIVES_PLACES ? (Value) ~(uint)totals[i] : totals[i];
    }
    if (is_inside && rank == 0) {
        store_item(args, out_bytes, origin.at[0] + slice * args.slice_stride, RESULTS, totals);
    }
}
