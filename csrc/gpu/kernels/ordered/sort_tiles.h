/* Sorts each tile of each row, and keeps its first entries. Short rows share a threadgroup. */
#include "gpu/kernels/ordered/entries.h"

/* A thread's columns are `step` apart. */
template <typename Element>
FUNCTION Hand load_elements(constant SortArguments &args, Source source, long row_start, long first,
                            int step, int left) {
    const device Element *elements = (const device Element *)source.bytes + row_start;
    Element bits[ENTRIES];
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        bits[i] = i * step < left ? elements[(first + i * step) * args.source_stride] : 0;
    }
    KeyFormat format = key_format(source.dtype);
    Hand hand;
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        ulong key = WIDE ? wide_key(bits[i], source.dtype) : narrow_key((uint)bits[i], format);
        hand.at[i] = i * step < left
                         ? make_entry(args.descending ? ~key : key, (uint)first + i * step)
                         : blank();
    }
    return hand;
}

FUNCTION Hand load_hand(constant SortArguments &args, const device uchar *source_bytes,
                        const device uchar *entry_bytes, long row, long first, int step) {
    int left = row < args.rows ? count_before(first, args.length, TILE_ENTRIES) : 0;
    if (args.is_first) {
        Source source = open_source(source_bytes, args.source);
        long start = locate(args.walk, row).at[1];
        int width = width_of(source.dtype);
        return WIDE          ? load_elements<ulong>(args, source, start, first, step, left)
               : width == 32 ? load_elements<uint>(args, source, start, first, step, left)
               : width == 16 ? load_elements<ushort>(args, source, start, first, step, left)
                             : load_elements<uchar>(args, source, start, first, step, left);
    }
    const device Entry *entries = (const device Entry *)entry_bytes + (row * args.length + first);
    Hand hand;
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        hand.at[i] = i * step < left ? READ_ENTRY(entries[i * step]) : blank();
    }
    return hand;
}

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
