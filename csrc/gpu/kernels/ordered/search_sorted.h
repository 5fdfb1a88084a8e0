/* A binary search for each value. */
#include "gpu/kernels/ordered/keys.h"

FUNCTION ulong load_key(Source source, long at, KeyFormat format) {
    ulong bits = load_bits(source, at);
    return width_of(source.dtype) == 64 ? wide_key(bits, source.dtype)
                                        : narrow_key((uint)bits, format);
}

KERNEL(portable_search_sorted, GROUP_THREADS, SearchArguments, WRITES(out_bytes, 1),
       READS(value_bytes, 2), READS(sorted_bytes, 3)) {
    BEGIN_KERNEL;
    long number = group * GROUP_THREADS + member;
    if (number >= args.count) {
        return;
    }
    Place place = locate(args.walk, number);
    Source sorted = open_source(sorted_bytes, args.sorted);
    KeyFormat format = key_format(sorted.dtype);
    ulong key = load_key(open_source(value_bytes, args.values), place.at[1], format);
    long first = 0;
    for (long length = args.length; length > 0; length >>= 1) {
        long some = (length + 1) >> 1;
        ulong met = load_key(sorted, (first + some - 1) * args.stride, format);
        first += met < key || (met == key && args.counts_equal) ? some : 0;
    }
    ((device long *)(out_bytes + args.out.offset))[place.at[0]] = first;
}
