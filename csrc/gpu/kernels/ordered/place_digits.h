/* One pass of a radix sort, a tile to a threadgroup. With COUNTS, it only counts each digit in each
 * tile, as (rows, digits, tiles). Otherwise it has the running totals of those, and moves each
 * entry to its place. */
#include "gpu/kernels/ordered/entries.h"

/* Each thread keeps the books of one digit. */
#define DIGITS GROUP_THREADS
#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)

FUNCTION int digit_of(constant SortArguments &args, Entry entry) {
    return (int)(key_of(entry) >> args.digit_shift) & (DIGITS - 1);
}

FUNCTION uint lanes_with_digit(int digit, int lane) {
    uint alike = ~0u;
    UNROLL
    for (int bit = 1; bit < DIGITS; bit *= 2) {
        uint set = lanes_where((digit & bit) != 0, lane);
        alike &= (digit & bit) != 0 ? set : ~set;
    }
    return alike;
}

/* Over the threads before this one. */
FUNCTION uint sum_before(uint value, int member, threadgroup uint *sums) {
    uint before = 0;
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        uint other = swap_lanes(value, mask);
        before += (member & mask) != 0 ? other : 0;
        value += other;
    }
    if (member % SIMD_LANES == 0) {
        sums[member / SIMD_LANES] = value;
    }
    group_barrier();
    for (int i = 0; i < member / SIMD_LANES; i++) {
        before += sums[i];
    }
    return before;
}

KERNEL(portable_place_digits, GROUP_THREADS, SortArguments, SORT_BUFFERS, READS(total_bytes, 4)) {
    BEGIN_KERNEL;
    SHARED ushort counts[SIMD_GROUPS * DIGITS];
    long row = group, own_tile = take_coordinate(row, args.tiles);
    if (row >= args.rows) {
        return;
    }
    int lane = (int)member % SIMD_LANES;
    threadgroup ushort *own_counts = counts + member / SIMD_LANES * DIGITS;
    long first = own_tile * TILE_ENTRIES;
    Hand hand = load_hand(args, source_bytes, entry_bytes, row,
                          first + ((int)member - lane) * ENTRIES + lane, SIMD_LANES);
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        counts[i * DIGITS + member] = 0;
    }
    /* How many entries with the same digit come before each, in its SIMD group. */
    int ranks[ENTRIES];
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        int digit = digit_of(args, hand.at[i]);
        uint alike = lanes_with_digit(digit, lane);
        group_barrier();
        ranks[i] = own_counts[digit] + count_bits(alike & ((1u << lane) - 1));
        group_barrier();
        if (alike >> lane == 1) {
            own_counts[digit] = (ushort)(ranks[i] + 1);
        }
    }
    group_barrier();
    uint count = 0;
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        uint own = counts[i * DIGITS + member];
        counts[i * DIGITS + member] = (ushort)count;
        count += own;
    }
    long account = (row * DIGITS + member) * args.tiles.value + own_tile;
    if (COUNTS) {
        ((device uint *)out_bytes)[account] = count;
        return;
    }

    /* The tile is put in order first, so that neighbouring threads store neighbouring entries. */
    SHARED Entry tile[COUNTS ? 1 : TILE_SLOTS];
    SHARED uint sums[SIMD_GROUPS], starts[DIGITS], shifts[DIGITS];
    uint total = ((const device uint *)total_bytes)[account];
    starts[member] = sum_before(count, (int)member, sums);
    shifts[member] = total - count - starts[member];
    group_barrier();
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        int digit = digit_of(args, hand.at[i]);
        write_tile(tile, (int)starts[digit] + own_counts[digit] + ranks[i], hand.at[i]);
    }
    group_barrier();
    Place place = locate(args.walk, row);
    int present = count_before(first, args.length, TILE_ENTRIES);
    for (int i = (int)member; i < present; i += GROUP_THREADS) {
        Entry entry = read_tile(tile, i);
        long column = shifts[digit_of(args, entry)] + (uint)i;
        if (!args.is_last) {
            WRITE_ENTRY(((device Entry *)out_bytes)[row * args.length + column], entry);
        } else if (column < args.count) {
            store_result(args, out_bytes, source_bytes, place, column, entry);
        }
    }
}
