/* A strided copy from any dtype to any other. An item is an element, or a byte of a 4-bit `out`. */
#include "gpu/kernels/common/conversions.h"
#include "gpu/kernels/common/indexing.h"

KERNEL(portable_convert, GROUP_THREADS, CopyArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2)) {
    BEGIN_KERNEL;
    Share share = share_of(args.rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Destination out = open_destination(out_bytes, args.out);
    Place place = locate(args.rows.walk, share.row);
    long stride = args.rows.strides[1];
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long item = share.first + i * share.step;
        long column = out.dtype < INT4 ? item : 2 * item;
        long from = place.at[1] + column * stride;
        ulong bits = convert_bits(load_bits(source, from), source.dtype, out.dtype);
        if (out.dtype < INT4) {
            store_bits(out, place.at[0] + column * args.rows.strides[0], bits);
            continue;
        }
        bits &= 15;
        if (column + 1 < args.rows.columns) {
            bits |= convert_bits(load_bits(source, from + stride), source.dtype, out.dtype) << 4;
        }
        out.bytes[place.at[0] / 2 + item] = (uchar)bits;
    }
}
