/* Aligned runs of HALF_DTYPE, which the kernel defines. `run` counts runs from the first element.
 */
#include "gpu/kernels/common/elements.h"

typedef RawRun<HALF_RUN> RawHalves;
typedef Run<HALF_RUN> Halves;

FUNCTION RawHalves fetch_halves(const device uchar *bytes, constant Operand &operand, long run) {
    RawHalves raw = {};
    read_words<HALF_RUN / 2>(bytes + operand.offset + 16 * run, raw.words);
    return raw;
}

FUNCTION Halves decode_halves(RawHalves raw) {
    return decode_run<HALF_RUN>(raw, HALF_DTYPE);
}

FUNCTION void store_halves(device uchar *bytes, constant Operand &operand, long run,
                           Halves values) {
    Destination out = {bytes + operand.offset, HALF_DTYPE, 0};
    store_wide_run<HALF_RUN>(out, HALF_RUN * run, values);
}
