/* A binary search for each value. */
#include "gpu/kernels/ordered/keys.h"

template <typename Element, typename Key>
FUNCTION Key key_at(Source source, long at, KeyFormat format) {
    Element bits = ((const device Element *)source.bytes)[at];
    return sizeof(Element) == 8 ? (Key)wide_key(bits, source.dtype)
                                : narrow_key((uint)bits, format);
}

template <typename Element, typename Key, typename Index>
FUNCTION long search_by(constant SearchArguments &args, Source sorted, Key key) {
    KeyFormat format = key_format(sorted.dtype);
    bool counts_equal = args.counts_equal;
    Index first = 0;
    for (Index length = (Index)args.length; length > 0; length >>= 1) {
        Index after = first + ((length + 1) >> 1);
        Key met = key_at<Element, Key>(sorted, (after - 1) * (Index)args.stride, format);
        first = (met < key) | ((met == key) & counts_equal) ? after : first;
    }
    return first;
}

template <typename Element, typename Key>
FUNCTION long search(constant SearchArguments &args, Source sorted, Source values, long at) {
    Key key = key_at<Element, Key>(values, at, key_format(sorted.dtype));
    long reach = args.length * larger(larger((long)args.stride, -(long)args.stride), 1L);
    return reach < 1 << 30 ? search_by<Element, Key, int>(args, sorted, key)
                           : search_by<Element, Key, long>(args, sorted, key);
}

KERNEL(portable_search_sorted, GROUP_THREADS, SearchArguments, WRITES(out_bytes, 1),
       READS(value_bytes, 2), READS(sorted_bytes, 3)) {
    BEGIN_KERNEL;
    long number = group * GROUP_THREADS + member;
    if (number >= args.count) {
        return;
    }
    Place place = locate(args.walk, number);
    Source sorted = open_source(sorted_bytes, args.sorted),
           values = open_source(value_bytes, args.values);
    int width = width_of(sorted.dtype);
    ((device long *)(out_bytes + args.out.offset))[place.at[0]] =
        width == 64   ? search<ulong, ulong>(args, sorted, values, place.at[1])
        : width == 32 ? search<uint, uint>(args, sorted, values, place.at[1])
        : width == 16 ? search<ushort, uint>(args, sorted, values, place.at[1])
                      : search<uchar, uint>(args, sorted, values, place.at[1]);
}
