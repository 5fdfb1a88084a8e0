/* A binary search for each value. */
#include "gpu/kernels/ordered/keys.h"

template <typename Element> FUNCTION ulong key_at(Source source, long at, KeyFormat format) {
    Element bits = ((const device Element *)source.bytes)[at];
    return sizeof(Element) == 8 ? wide_key(bits, source.dtype) : narrow_key((uint)bits, format);
}

template <typename Element>
FUNCTION long search(constant SearchArguments &args, Source sorted, Source values, long at) {
    KeyFormat format = key_format(sorted.dtype);
    ulong key = key_at<Element>(values, at, format);
    long first = 0;
    for (long length = args.length; length > 0; length >>= 1) {
        long after = first + ((length + 1) >> 1);
        ulong met = key_at<Element>(sorted, (after - 1) * args.stride, format);
        first = met < key || (met == key && args.counts_equal) ? after : first;
    }
    return first;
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
        width == 64   ? search<ulong>(args, sorted, values, place.at[1])
        : width == 32 ? search<uint>(args, sorted, values, place.at[1])
        : width == 16 ? search<ushort>(args, sorted, values, place.at[1])
                      : search<uchar>(args, sorted, values, place.at[1]);
}
