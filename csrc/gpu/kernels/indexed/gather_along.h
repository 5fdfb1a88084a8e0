/* A gather in which each element has its own index. The walk is for out, source and indices. */
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/common/indices.h"

KERNEL(portable_gather_along, GROUP_THREADS, AlongArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(index_bytes, 3), WRITES(fault_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    Share share = share_of(args.rows.sweep, group, member);
    Place place = locate(args.rows.walk, share.row);
    Source source = open_source(source_bytes, args.source);
    Source indices = open_source(index_bytes, args.indices);
    follow_earlier_kernels();
    ulong bits[ALONG_ITEMS];
    UNROLL
    for (int i = 0; i < ALONG_ITEMS; i++) {
        long column = share.first + i * share.step;
        bits[i] =
            i < share.count ? load_bits(indices, place.at[2] + column * args.rows.strides[2]) : 0;
    }
    UNROLL
    for (int i = 0; i < ALONG_ITEMS; i++) {
        long column = share.first + i * share.step;
        long index = check_index(decode_integer(bits[i], indices.dtype), indices.dtype, args.range,
                                 fault_bytes);
        bits[i] = i < share.count && index >= 0
                      ? load_bits(source, place.at[1] + column * args.rows.strides[1] +
                                              index * args.axis_stride)
                      : 0;
    }
    UNROLL
    for (int i = 0; i < ALONG_ITEMS; i++) {
        if (i < share.count) {
            long column = share.first + i * share.step;
            store_bits(open_destination(out_bytes, args.out),
                       place.at[0] + column * args.rows.strides[0], bits[i]);
        }
    }
}
