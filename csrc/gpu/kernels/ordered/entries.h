/* What the kernels that sort share. With WIDE, keys have 64 bits. No two entries of a row
 * are equal, so the sort is stable. Blanks, which come after all others, fill up the last tile. */
#include "gpu/kernels/ordered/keys.h"

#if WIDE

struct Entry {
    ulong key, column;
} __attribute__((aligned(16)));

FUNCTION Entry make_entry(ulong key, uint column) {
    Entry entry = {key, column};
    return entry;
}

FUNCTION bool precedes(Entry a, Entry b) {
    return a.key < b.key || (a.key == b.key && (uint)a.column < (uint)b.column);
}

FUNCTION ulong key_of(Entry entry) {
    return entry.key;
}

FUNCTION uint column_of(Entry entry) {
    return (uint)entry.column;
}

/* Metal copies a struct only within one address space. */
#define READ_ENTRY(place) make_entry((place).key, (uint)(place).column)
#define WRITE_ENTRY(place, entry) ((place).key = (entry).key, (place).column = (entry).column)

#else

typedef ulong Entry;

FUNCTION Entry make_entry(ulong key, uint column) {
    return key << 32 | column;
}

FUNCTION bool precedes(Entry a, Entry b) {
    return a < b;
}

FUNCTION uint key_of(Entry entry) {
    return (uint)(entry >> 32);
}

FUNCTION uint column_of(Entry entry) {
    return (uint)entry;
}

#define READ_ENTRY(place) (place)
#define WRITE_ENTRY(place, entry) ((place) = (entry))

#endif

#define ENTRIES (SORT_BYTES_PER_THREAD / (WIDE ? 16 : 8))
#define TILE_ENTRIES (GROUP_THREADS * ENTRIES)
/* A gap after each thread's entries spreads them over the banks. A merge reads one past the end. */
#define SLOT(index) ((index) + (uint)(index) / ENTRIES)
#define TILE_SLOTS (TILE_ENTRIES + GROUP_THREADS + 1)

#define SORT_BUFFERS WRITES(out_bytes, 1), READS(source_bytes, 2), READS(entry_bytes, 3)

struct Hand {
    Entry at[ENTRIES];
};

FUNCTION Entry blank() {
    return make_entry(~0UL, ~0u);
}

FUNCTION Entry read_tile(const threadgroup Entry *tile, int index) {
    return READ_ENTRY(tile[SLOT(index)]);
}

FUNCTION void write_tile(threadgroup Entry *tile, int index, Entry entry) {
    WRITE_ENTRY(tile[SLOT(index)], entry);
}

FUNCTION void write_hand(threadgroup Entry *tile, int first, Hand hand) {
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        WRITE_ENTRY(tile[SLOT(first) + i], hand.at[i]);
    }
}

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

/* Two sorted lists meet at `middle`. This gives the entries that follow `skipped` in their merge.
 */
FUNCTION Hand merge_lists(const threadgroup Entry *tile, int begin, int middle, int end,
                          int skipped) {
    int low = larger(skipped - (end - middle), 0), high = smaller(skipped, middle - begin);
    while (low < high) {
        int taken = (low + high) >> 1;
        if (precedes(read_tile(tile, middle + skipped - 1 - taken),
                     read_tile(tile, begin + taken))) {
            high = taken;
        } else {
            low = taken + 1;
        }
    }
    int left = begin + low, right = middle + skipped - low;
    Entry a = left < middle ? read_tile(tile, left) : blank();
    Entry b = right < end ? read_tile(tile, right) : blank();
    Hand hand;
    UNROLL
    for (int i = 0; i < ENTRIES; i++) {
        bool takes_right = precedes(b, a);
        hand.at[i] = takes_right ? b : a;
        left += !takes_right;
        right += takes_right;
        int index = takes_right ? right : left;
        Entry next = index < (takes_right ? end : middle) ? read_tile(tile, index) : blank();
        a = takes_right ? a : next;
        b = takes_right ? next : b;
    }
    return hand;
}

/* A key tells its element's bits, unless that is a NaN or a zero. */
FUNCTION ulong element_of(constant SortArguments &args, Source source, long row_start, Entry entry,
                          KeyFormat format) {
#if WIDE
    return wide_key(args.descending ? ~entry.key : entry.key, source.dtype);
#else
    uint key = key_of(entry) ^ (args.descending ? ~0u : 0u);
    if (format.infinity == 0) {
        return key ^ format.flips;
    }
    if (key == format.top || key == 0xffffffffu) {
        return fetch_float(source, row_start + column_of(entry) * args.source_stride);
    }
    return key > format.top ? key - format.top : (format.top - key) | format.top;
#endif
}

FUNCTION void store_result(constant SortArguments &args, device uchar *out_bytes,
                           const device uchar *source_bytes, Place place, long column,
                           Entry entry) {
    Source source = open_source(source_bytes, args.source);
    store_bits(open_destination(out_bytes, args.out), place.at[0] + column * args.out_stride,
               args.gives_indices
                   ? column_of(entry)
                   : element_of(args, source, place.at[1], entry, key_format(source.dtype)));
}

/* `threads` threads store `count` entries of a tile, from `begin` there to `first` in the row. */
FUNCTION void store_entries(constant SortArguments &args, device uchar *out_bytes,
                            const device uchar *source_bytes, const threadgroup Entry *tile,
                            int begin, int count, long row, long first, int rank, int threads) {
    if (!args.is_last) {
        device Entry *entries = (device Entry *)out_bytes + (row * args.new_length + first);
        for (int i = rank; i < count; i += threads) {
            Entry entry = read_tile(tile, begin + i);
            WRITE_ENTRY(entries[i], entry);
        }
        return;
    }
    Place place = locate(args.walk, row);
    count = count_before(first, args.count, count);
    for (int i = rank; i < count; i += threads) {
        store_result(args, out_bytes, source_bytes, place, first + i, read_tile(tile, begin + i));
    }
}
