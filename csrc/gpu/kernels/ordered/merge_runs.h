/* Merges pairs of sorted runs, a tile of the result to a threadgroup. */
#include "gpu/kernels/ordered/entries.h"

/* How many of the first `wanted` entries of a merge come from its left run. Each lane of a SIMD
 * group tries one answer at a time. */
FUNCTION long taken_from_left(const device Entry *left, long left_length, long right_length,
                              long wanted, int lane) {
    long low = larger(wanted - right_length, 0L), high = smaller(wanted, left_length);
    while (low < high) {
        long step = (high - low + SIMD_LANES - 1) / SIMD_LANES, taken = low + lane * step;
        uint too_few = taken < high && !precedes(READ_ENTRY(left[left_length + wanted - 1 - taken]),
                                                 READ_ENTRY(left[taken]));
        UNROLL
        for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
            too_few += swap_lanes(too_few, mask);
        }
        high = smaller(high, low + too_few * step);
        low = too_few == 0 ? low : low + (too_few - 1) * step + 1;
    }
    return low;
}

KERNEL(portable_merge_runs, GROUP_THREADS, SortArguments, SORT_BUFFERS) {
    BEGIN_KERNEL;
    SHARED Entry tile[TILE_SLOTS];
    SHARED long bounds[2];
    long row = group, own_tile = take_coordinate(row, args.tiles);
    if (row >= args.rows) {
        return;
    }
    long pair = own_tile, skipped = take_coordinate(pair, args.run_tiles) * TILE_ENTRIES;
    long rest = args.length - 2 * pair * args.run, left_length = smaller(rest, (long)args.run);
    const device Entry *left =
        (const device Entry *)entry_bytes + (row * args.length + 2 * pair * args.run);
    if (member < 2 * SIMD_LANES) {
        int side = (int)member / SIMD_LANES;
        long taken = taken_from_left(left, left_length, smaller(rest - left_length, (long)args.run),
                                     skipped + side * TILE_ENTRIES, (int)member % SIMD_LANES);
        if (member % SIMD_LANES == 0) {
            bounds[side] = taken;
        }
    }
    group_barrier();
    long first = bounds[0];
    int middle = (int)(bounds[1] - first);
    Hand hand;
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        int index = (int)member + i * GROUP_THREADS;
        hand.at[i] = READ_ENTRY(
            left[index + (index < middle ? first : left_length + skipped - first - middle)]);
    }
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        write_tile(tile, (int)member + i * GROUP_THREADS, hand.at[i]);
    }
    group_barrier();
    hand = merge_lists(tile, 0, middle, TILE_ENTRIES, (int)member * ENTRIES);
    group_barrier();
    write_hand(tile, (int)member * ENTRIES, hand);
    group_barrier();
    store_entries(args, out_bytes, source_bytes, tile, 0, TILE_ENTRIES, row,
                  own_tile * TILE_ENTRIES, (int)member, GROUP_THREADS);
}
