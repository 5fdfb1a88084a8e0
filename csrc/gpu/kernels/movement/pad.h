/* numpy.pad. A thread copies the part of its share that lies over the source, then the edges. */
#include "gpu/kernels/common/move.h"
#include "gpu/kernels/movement/edges.h"

#define RESIDENT_GROUPS 4

struct PaddedRow {
    long from, to;
    bool is_fill;
};

FUNCTION PaddedRow locate_row(constant PadArguments &args, long number) {
    PaddedRow row = {0, 0, false};
    NO_UNROLL
    for (int i = 1; i < args.rank; i++) {
        constant PadAxis &axis = args.axes[i];
        long position = take_coordinate(number, axis.length);
        long from = source_position<long>(axis, args.mode, position - axis.before);
        row.from += from * axis.source_stride;
        row.to += position * axis.out_stride;
        row.is_fill = row.is_fill || from < 0;
    }
    return row;
}

template <typename Unit>
FUNCTION void pad_share(constant PadArguments &args, Share share, PaddedRow row, Source source,
                        Source fill, Destination out) {
    constant PadAxis &axis = args.axes[0];
    long covered = row.is_fill ? 0 : axis.source_length;
    Line from = {row.from, axis.source_stride};
    Line to = {row.to + axis.before * axis.out_stride, axis.out_stride};
    if (args.realigned == 0) {
        share.count = items_before(args.sweep, share, covered);
        move_units<Unit>(share, source, from, out, to, false);
    } else if (sizeof(Unit) < 16 && covered > 0) {
        long size = sizeof(Unit);
        move_realigned(args.sweep, share, source, from.start * size, out, to.start * size,
                       covered * size, false);
    }

    long edges = axis.length.value - covered;
    if (share.rank >= edges) {
        return;
    }
    Unit unit = {};
    if (args.mode == PAD_CONSTANT) {
        repeat_bits(unit, load_fill(fill));
    }
    NO_UNROLL
    for (long edge = share.rank; edge < edges; edge += args.sweep.segments.value * share.step) {
        long column = edge < axis.before ? edge : edge + covered;
        if (args.mode != PAD_CONSTANT) {
            long position = source_position<long>(axis, args.mode, column - axis.before);
            unit = ((const device Unit *)source.bytes)[row.from + position * axis.source_stride];
        } else if (args.fill_varies != 0) {
            repeat_bits(unit, load_bits(fill, column));
        }
        ((device Unit *)out.bytes)[row.to + column * axis.out_stride] = unit;
    }
}

KERNEL(portable_pad, GROUP_THREADS, PadArguments, WRITES(out_bytes, 1), READS(source_bytes, 2),
       READS(fill_bytes, 3)) {
    BEGIN_KERNEL;
    Share share = share_of(args.sweep, group, member);
    if (share.row >= args.sweep.rows) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Source fill = open_source(fill_bytes, args.fill);
    Destination out = open_destination(out_bytes, args.out);
    PaddedRow row = locate_row(args, share.row);
    switch (args.unit) {
    case 16:
        pad_share<uint4>(args, share, row, source, fill, out);
        break;
    case 8:
        pad_share<ulong>(args, share, row, source, fill, out);
        break;
    case 4:
        pad_share<uint>(args, share, row, source, fill, out);
        break;
    case 2:
        pad_share<ushort>(args, share, row, source, fill, out);
        break;
    default:
        pad_share<uchar>(args, share, row, source, fill, out);
    }
}
