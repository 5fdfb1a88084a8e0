/* A function of one or two large arrays of one half type. Moving such short elements is so quick
 * that the general kernel's care for dtypes and strides would take longer. */
#include "gpu/kernels/common/functions.h"
#include "gpu/kernels/common/halves.h"
#include "gpu/kernels/common/indexing.h"

KERNEL(portable_elementwise_halves, GROUP_THREADS, HalvesArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(a_bytes, 2), READS_OR_UPDATES(b_bytes, 3)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(a_bytes, 2);
    FIND_IN_PLACE(b_bytes, 3);
    uint number = (uint)group * GROUP_THREADS + member;
    if (number >= (uint)args.runs) {
        return;
    }
    uint row = divide_small(number, args.row_runs), run = number - row * (uint)args.row_runs.value;
    RawHalves a = fetch_halves(a_bytes, args.a, row * args.row_strides[1] + run), b = {};
    if (args.b.dtype != ABSENT) {
        b = fetch_halves(b_bytes, args.b, row * args.row_strides[2] + run);
    }
    store_halves(out_bytes, args.out, row * args.row_strides[0] + run,
                 apply_to_run<HALF_RUN>((int)args.function, decode_halves(a), decode_halves(b)));
}
