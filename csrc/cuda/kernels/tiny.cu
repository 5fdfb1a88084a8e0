// A run of tiny ops. One block does them in order, with a thread for each result.
#include "cuda/kernels/tiny_arguments.h"
#include "gpu/kernels/common/functions.h"

struct TinyOps {
    TinyOp items[CAPACITY];
};

FUNCTION int offset_of(const TinyOp &op, int operand, int row, int column) {
    return row * op.row_strides[operand] + column * op.column_strides[operand];
}

// An absent operand reads as 1.
FUNCTION uint fetch(const TinyOp &op, int operand, int row, int column) {
    Source source = {op.data[operand], op.dtypes[operand]};
    return source.dtype == ABSENT ? float_to_bits(1.0f)
                                  : fetch_float(source, offset_of(op, operand, row, column));
}

FUNCTION float load(const TinyOp &op, int operand, int row, int column) {
    return decode_float(fetch(op, operand, row, column), op.dtypes[operand]);
}

// A product is a sum that reads `b` down a column, where a reduction reads it along a row.
template <bool IS_PRODUCT> FUNCTION float join_terms(const TinyOp &op, int row, int column) {
    constexpr int LOADS_IN_FLIGHT = 4;
    const int reduction = IS_PRODUCT ? REDUCE_SUM : op.function;
    float total = identity_of(reduction);
    for (int first = 0; first < op.k; first += LOADS_IN_FLIGHT) {
        uint a[LOADS_IN_FLIGHT] = {}, b[LOADS_IN_FLIGHT] = {};
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            if (first + i < op.k) {
                a[i] = fetch(op, TINY_A, row, first + i);
                b[i] = IS_PRODUCT ? fetch(op, TINY_B, first + i, column)
                                  : fetch(op, TINY_B, row, first + i);
            }
        }
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            float term =
                decode_float(a[i], op.dtypes[TINY_A]) * decode_float(b[i], op.dtypes[TINY_B]);
            total = IS_PRODUCT || first + i < op.k ? join(reduction, total, term) : total;
        }
    }
    total *= op.alpha;
    return op.data[TINY_C] ? join(reduction, total, op.beta * load(op, TINY_C, row, column))
                           : total;
}

FUNCTION void run(const TinyOp &op, int row, int column) {
    Destination out = {op.data[TINY_OUT], op.dtypes[TINY_OUT]};
    int at = offset_of(op, TINY_OUT, row, column);
    if (op.kind == TINY_MATMUL) {
        store_float(out, at, join_terms<true>(op, row, column));
    } else if (op.kind == TINY_REDUCE) {
        store_float(out, at, join_terms<false>(op, row, column));
    } else if (op.kind == TINY_ELEMENTWISE) {
        store_float(
            out, at,
            apply(op.function, load(op, TINY_A, row, column), load(op, TINY_B, row, column)));
    } else if (op.dtypes[TINY_A] == out.dtype) {
        store_bits(out, at, fetch(op, TINY_A, row, column));
    } else {
        store_float(out, at, load(op, TINY_A, row, column));
    }
}

KERNEL(tiny_ops, 1024, TinyOps, int count) {
    BEGIN_KERNEL;
    for (int index = 0; index < count; index++) {
        const TinyOp &op = args.items[index];
        if ((int)member < op.m * op.n) {
            run(op, (int)member / op.n, (int)member % op.n);
        }
        group_barrier();
    }
}
