/* Rotary position embedding. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

KERNEL(portable_rope, GROUP_THREADS, RopeArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(source_bytes, 2), READS(position_bytes, 3), READS(frequency_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    FIND_IN_PLACE(source_bytes, 2);
    constant Rows &rows = args.rows;
    prefetch_floats(open_source(frequency_bytes, args.frequencies), args.pairs, group, member);
    Share share = share_of(rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Source positions = open_source(position_bytes, args.positions);
    Destination out = open_destination(out_bytes, args.out);
    const device float *frequencies =
        (const device float *)(frequency_bytes + args.frequencies.offset);
    Place place = locate(rows.walk, share.row);
    follow_earlier_kernels();
    ulong position_bits = load_bits(positions, place.at[2]);

    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long item = share.first + i * share.step;
        if (item >= args.pairs) {
            long column = item + args.pairs;
            store_float(out, place.at[0] + column * rows.strides[0],
                        load_float(source, place.at[1] + column * rows.strides[1]));
            continue;
        }
        long first = args.interleaved != 0 ? 2 * item : item;
        long second = first + (args.interleaved != 0 ? 1 : args.pairs);
        uint x_bits = fetch_float(source, place.at[1] + first * rows.strides[1]);
        uint y_bits = fetch_float(source, place.at[1] + second * rows.strides[1]);
        float frequency = frequencies[item];
        float position = positions.dtype == UINT64
                             ? (float)position_bits
                             : (float)decode_integer(position_bits, positions.dtype);
        float c = cosine(position * frequency), s = sine(position * frequency);
        float x = decode_float(x_bits, source.dtype), y = decode_float(y_bits, source.dtype);
        store_float(out, place.at[0] + first * rows.strides[0], x * c - y * s);
        store_float(out, place.at[0] + second * rows.strides[0], y * c + x * s);
    }
}
