/* Dequantizes with a table whose vectors are each one unit of the result. The walk is for out, the
 * codes and the table; all strides but the codes' count units. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

template <typename Unit>
FUNCTION void look_up(constant VectorArguments &args, Share share, Source codes, Source table,
                      Destination out) {
    enum { MOST = UNITS_PER_THREAD(sizeof(Unit)) };
    Place place = locate(args.rows.walk, share.row);
    const device Unit *entries = (const device Unit *)table.bytes + place.at[2];
    device Unit *output = (device Unit *)out.bytes + (place.at[0] + share.first);
    uint picks[MOST] = {};
    UNROLL
    for (int i = 0; i < MOST; i++) {
        picks[i] =
            load_code(codes, place.at[1] + share.first + smaller(i, share.count - 1) * share.step);
    }
    Unit units[MOST];
    UNROLL
    for (int i = 0; i < MOST; i++) {
        units[i] = entries[picks[i]];
    }
    UNROLL
    for (int i = 0; i < MOST; i++) {
        if (i < share.count) {
            output[i * share.step] = units[i];
        }
    }
}

KERNEL(portable_look_up_vectors, GROUP_THREADS, VectorArguments, WRITES(out_bytes, 1),
       READS(code_bytes, 2), READS(table_bytes, 3)) {
    BEGIN_KERNEL;
    Share share = share_of(args.rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source codes = open_source(code_bytes, args.codes);
    Source table = open_source(table_bytes, args.table);
    Destination out = open_destination(out_bytes, args.out);
    if (args.unit == 16) {
        look_up<uint4>(args, share, codes, table, out);
    } else if (args.unit == 8) {
        look_up<uint2>(args, share, codes, table, out);
    } else {
        look_up<uint>(args, share, codes, table, out);
    }
}
