/* A product of a few rows with dense weights that run along n. */
#define RUN FLOAT_RUN
#define DEPTH 4
#define RESIDENT_GROUPS 4

#include "gpu/kernels/products/axpy.h"

struct Weights {
    constant Matrix *layout;
    Source source;
};

template <int N, int DTYPE>
FUNCTION void add_wide_band(Source source, long at, long step, const threadgroup float *staged,
                            thread Sums &sums) {
    source.dtype = DTYPE;
    RawRun<RUN> raw[N];
    UNROLL
    for (int i = 0; i < N; i++, at += step) {
        raw[i] = fetch_wide_run<RUN>(source, at);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
        add_weights(decode_run<RUN>(raw[i], DTYPE), staged, i, sums);
    }
}

template <int N>
FUNCTION void add_band(const thread Weights &weights, Strip strip, long k,
                       const threadgroup float *staged, thread Sums &sums) {
    constant Matrix &b = *weights.layout;
    Source source = weights.source;
    long at = offset_in(b, strip.tile, strip.column, k);
    long step = b.strides[COLUMN_AXIS], stride = b.strides[ROW_AXIS];
    /* One test serves the whole band. */
    if (LIKELY(step % RUN == 0 &&
               is_wide<RUN>(source.dtype, source.phase, at, stride, strip.columns))) {
        if (source.dtype == FLOAT32) {
            add_wide_band<N, FLOAT32>(source, at, step, staged, sums);
        } else if (source.dtype == FLOAT16) {
            add_wide_band<N, FLOAT16>(source, at, step, staged, sums);
        } else {
            add_wide_band<N, BFLOAT16>(source, at, step, staged, sums);
        }
        return;
    }
    RawRun<RUN> raw[N];
    UNROLL
    for (int i = 0; i < N; i++, at += step) {
        raw[i] = fetch_run<RUN>(source, at, stride, strip.columns);
    }
    UNROLL
    for (int i = 0; i < N; i++) {
        add_weights(decode_run<RUN>(raw[i], source.dtype), staged, i, sums);
    }
}

KERNEL(portable_matmul_axpy, GROUP_THREADS, Product, PRODUCT_BUFFERS) {
    BEGIN_KERNEL;
    FIND_IN_PLACE(c_bytes, 2);
    SHARED float4 shared[SHARED_QUADS];
    if (group >= args.groups) {
        return;
    }
    Weights weights = {&args.b, open_source(b_bytes, args.b.operand)};
    multiply_tile(args, out_bytes, c_bytes, a_bytes, weights, group, member, shared);
}
