/* What lies past the ends of a padded axis. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

/* Where a position, counted from the source's start, reads from; -1 for the fill. */
template <typename Index>
FUNCTION Index source_position(constant PadAxis &axis, int mode, Index position) {
    Index length = (Index)axis.source_length;
    if (position >= 0 && position < length) {
        return position;
    }
    if (mode == PAD_CONSTANT) {
        return -1;
    }
    if (mode == PAD_CLAMP) {
        return position < 0 ? 0 : length - 1;
    }
    Index edge = mode == PAD_MIRROR_WITH_EDGE ? 1 : 0;
    Index distance = position < 0 ? -position - edge : position;
    Index folded = take_index(distance, axis.period);
    return folded < length ? folded : (Index)axis.period.value - edge - folded;
}

/* A unit that is wider than an element holds the fill several times over. */
FUNCTION ulong load_fill(Source fill) {
    ulong bits = load_bits(fill, 0);
    for (int width = width_of(fill.dtype); width < 64; width *= 2) {
        bits |= bits << width;
    }
    return bits;
}

template <typename Unit> FUNCTION void repeat_bits(thread Unit &unit, ulong bits) {
    unit = (Unit)bits;
}

FUNCTION void repeat_bits(thread uint4 &unit, ulong bits) {
    unit.x = unit.z = (uint)bits;
    unit.y = unit.w = (uint)(bits >> 32);
}
