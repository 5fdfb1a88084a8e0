/* Sorts each tile of each row, and keeps its first entries. Short rows share a threadgroup. */
#include "gpu/kernels/ordered/entries.h"

/* A bitonic network. */
FUNCTION Hand sort_hand(Hand hand) {
    UNROLL
    for (int size = 2; size <= ENTRIES; size *= 2) {
        UNROLL
        for (int distance = ENTRIES / 2; distance > 0; distance /= 2) {
            UNROLL
            for (int i = 0; i < ENTRIES; i++) {
                int other = i ^ (2 * distance == size ? size - 1 : distance);
                if (distance < size && i < other) {
                    Entry a = hand.at[i], b = hand.at[other];
                    hand.at[i] = precedes(b, a) ? b : a;
                    hand.at[other] = precedes(b, a) ? a : b;
                }
            }
        }
    }
    return hand;
}

KERNEL(portable_sort_tiles, GROUP_THREADS, SortArguments, SORT_BUFFERS) {
    BEGIN_KERNEL;
    SHARED Entry tile[TILE_SLOTS];
    int threads = 1 << args.team_shift, rank = (int)member & (threads - 1);
    int begin = ((int)member - rank) * ENTRIES;
    long row = (group * GROUP_THREADS + member) >> args.team_shift;
    long own_tile = take_coordinate(row, args.tiles);
    Hand hand = sort_hand(
        load_hand(args, source_bytes, entry_bytes, row, own_tile * TILE_ENTRIES + rank, threads));
    write_hand(tile, (int)member * ENTRIES, hand);
    group_barrier();
    /* A list has ENTRIES << shift entries. Once they stop growing, half the threads drop out. */
    for (int round = 1; round <= args.team_shift; round++) {
        int shift = smaller(round - 1, (int)args.list_shift),
            new_shift = smaller(round, (int)args.list_shift);
        int list = rank >> new_shift, length = ENTRIES << shift, first = begin + 2 * list * length;
        bool works = list < threads >> round;
        if (works) {
            hand = merge_lists(tile, first, first + length, first + 2 * length,
                               (rank - (list << new_shift)) * ENTRIES);
        }
        group_barrier();
        if (works) {
            write_hand(tile, (int)member * ENTRIES, hand);
        }
        group_barrier();
    }
    if (row < args.rows) {
        store_entries(args, out_bytes, source_bytes, tile, begin, args.kept, row,
                      own_tile * args.kept, rank, threads);
    }
}
