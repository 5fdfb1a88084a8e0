// A run of tiny ops. One block does them in order, with a thread for each result.
#include "cuda/kernels/tiny_arguments.h"
#include "gpu/kernels/common/functions.h"

struct TinyOps {
    TinyOp items[CAPACITY];
};

FUNCTION int offset_of(const TinyOp &op, int operand, int row, int column) {
    return row * op.row_strides[operand] + column * op.column_strides[operand];
}

FUNCTION uint fetch(const TinyOp &op, int operand, int row, int column) {
    return fetch_float({op.data[operand], op.dtypes[operand]}, offset_of(op, operand, row, column));
}

FUNCTION float load(const TinyOp &op, int operand, int row, int column) {
    return decode_float(fetch(op, operand, row, column), op.dtypes[operand]);
}

// A product is a sum of terms that have a factor from `b`.
// One warp may do all the work, so each test of a dtype adds to the time: ARE_FLOAT32 spares them.
template <bool IS_PRODUCT, bool ARE_FLOAT32>
FUNCTION float join_terms(const TinyOp &op, int row, int column) {
    constexpr int LOADS_IN_FLIGHT = 4;
    const int reduction = IS_PRODUCT ? REDUCE_SUM : op.function;
    const Source a = {op.data[TINY_A], ARE_FLOAT32 ? FLOAT32 : op.dtypes[TINY_A]};
    const Source b = {op.data[TINY_B], ARE_FLOAT32 ? FLOAT32 : op.dtypes[TINY_B]};
    float total = identity_of(reduction);
    NO_UNROLL
    for (int first = 0; first < op.k; first += LOADS_IN_FLIGHT) {
        uint a_bits[LOADS_IN_FLIGHT], b_bits[LOADS_IN_FLIGHT];
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            int k = min(first + i, op.k - 1);
            a_bits[i] = fetch_float(a, offset_of(op, TINY_A, row, k));
            b_bits[i] =
                IS_PRODUCT ? fetch_float(b, offset_of(op, TINY_B, k, column)) : float_to_bits(1.0f);
        }
        UNROLL
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            float term = decode_float(a_bits[i], a.dtype) * decode_float(b_bits[i], b.dtype);
            total = first + i < op.k ? join(reduction, total, term) : total;
        }
    }
    total *= op.alpha;
    return op.data[TINY_C] ? join(reduction, total, op.beta * load(op, TINY_C, row, column))
                           : total;
}

FUNCTION float apply(int function, float a, float b) {
#define CASE(ID)                                                                                   \
    case FUNCTION_##ID:                                                                            \
        return ID##_of_floats(a, b, b);
#define X(ID, name, exposure, arity, kind, ...)                                                    \
    MPSX_FOR_##kind(CASE, MPSX_NOTHING, MPSX_NOTHING, MPSX_NOTHING, ID)
    switch (function) { MPSX_ELEMENTWISE_TABLE(X) }
#undef X
    return a;
}

FUNCTION void run(const TinyOp &op, int row, int column) {
    Destination out = {op.data[TINY_OUT], op.dtypes[TINY_OUT]};
    int at = offset_of(op, TINY_OUT, row, column);
    if (op.kind == TINY_FLOAT32_MATMUL) {
        store_float({out.bytes, FLOAT32}, at, join_terms<true, true>(op, row, column));
    } else if (op.kind == TINY_MATMUL) {
        store_float(out, at, join_terms<true, false>(op, row, column));
    } else if (op.kind == TINY_REDUCE) {
        store_float(out, at, join_terms<false, false>(op, row, column));
    } else if (op.kind == TINY_ELEMENTWISE) {
        float a = op.data[TINY_A] ? load(op, TINY_A, row, column) : op.alpha;
        float b = op.data[TINY_B] ? load(op, TINY_B, row, column) : op.beta;
        store_float(out, at, apply(op.function, a, b));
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
        int row = member * op.row_multiplier >> TINY_ROW_SHIFT;
        if (row < op.m) {
            run(op, row, member - row * op.n);
        }
        group_barrier();
    }
}
