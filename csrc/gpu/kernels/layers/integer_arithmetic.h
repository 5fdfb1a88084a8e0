/* A function of arrays of one integer dtype, which wraps. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

FUNCTION ulong apply_to_integers(int function, ulong a, ulong b) {
#define X(ID, name, arity, dtypes, expression, ...)                                                \
    MPSX_IF_##dtypes(function == FUNCTION_##ID ? (expression) :)
    return MPSX_ELEMENTWISE_TABLE(X) a;
#undef X
}

KERNEL(portable_integer_arithmetic, GROUP_THREADS, ElementwiseArguments, WRITES(out_bytes, 1),
       READS_OR_UPDATES(a_bytes, 2), READS_OR_UPDATES(b_bytes, 3)) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(a_bytes, 2);
    FIND_IN_PLACE(b_bytes, 3);
    constant Rows &rows = args.rows;
    Share share = share_of(rows.sweep, group, member);
    Place place = locate(rows.walk, share.row);
    NO_UNROLL
    for (int i = 0; i < share.count; i++) {
        long column = share.first + i * share.step;
        ulong a = load_bits(open_source(a_bytes, args.a), place.at[1] + column * rows.strides[1]);
        ulong b = args.b.dtype == ABSENT ? a
                                         : load_bits(open_source(b_bytes, args.b),
                                                     place.at[2] + column * rows.strides[2]);
        store_bits(open_destination(out_bytes, args.out), place.at[0] + column * rows.strides[0],
                   apply_to_integers((int)args.function, a, b));
    }
}
