/* Dequantizes an affine matrix whose groups run down its columns. A thread takes 16 bytes of the
 * result's columns through a band of rows that share their extras, so it reads those once. */
#include "gpu/kernels/common/codebook.h"

/* Up to eight 4-bit codes are one word, and up to eight 8-bit codes two. */
template <int N> FUNCTION void fetch_codes(Source codes, long at, thread uint *words) {
    if (codes.dtype >= INT4) {
        words[0] = *(const device uint *)(codes.bytes + (at >> 3) * 4) >> (4 * (uint)(at & 7));
        words[1] = 0u;
    } else {
        const device uint *run = (const device uint *)(codes.bytes + at);
        words[0] = run[0];
        words[1] = run[N / 4 - 1];
    }
}

template <int N>
FUNCTION void dequantize_band(constant DequantizeArguments &args, CodeBuffers buffers,
                              Destination out, long row, long column) {
    constant Codebook &book = args.codebook;
    int rows = count_before(row, args.rows.value, BAND_ROWS);
    MatrixRow located = locate_row(book, row, 0, 0);
    Source codes = open_source(buffers.codes, book.values.operand);
    uint words[BAND_ROWS][2];
    UNROLL
    for (int r = 0; r < BAND_ROWS; r++) {
        long start = located.values + smaller(r, rows - 1) * book.values.strides[ROW_AXIS];
        fetch_codes<N>(codes, start + column, words[r]);
    }

    Run<CODEBOOK_RUN> scale = load_floats(book.scale, buffers.scale, located.scale, column, N);
    Run<CODEBOOK_RUN> zero = load_zero(book, buffers.zero_point, located, column, N);
    Run<CODEBOOK_RUN> minimum = load_minimum(book, buffers.min_value, located, column, N);
    UNROLL
    for (int r = 0; r < BAND_ROWS; r++) {
        Run<N> run;
        UNROLL
        for (int i = 0; i < N; i++) {
            uint code = codes.dtype >= INT4 ? (words[r][0] >> (4 * i)) & 15
                                            : (words[r][i / 4] >> (i % 4 * 8)) & 255;
            float steps = code_value(code, codes.dtype) - zero.at[i];
            run.at[i] = multiply_add(scale.at[i], steps, minimum.at[i]);
        }
        if (r < rows) {
            store_wide_run<N>(out, (row + r) * args.out.strides[ROW_AXIS] + column, run);
        }
    }
}

KERNEL(portable_dequantize_bands, GROUP_THREADS, DequantizeArguments, WRITES(out_bytes, 1),
       READS(codes, 2), READS(scale, 3), READS(zero_point, 4), READS(min_value, 5)) {
    BEGIN_KERNEL;
    Share share = share_of(args.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    CodeBuffers buffers = {codes, scale, zero_point, min_value, codes};
    Destination out = open_destination(out_bytes, args.out.operand);
    if (out.dtype == FLOAT32) {
        dequantize_band<4>(args, buffers, out, share.row * BAND_ROWS, share.first * 4);
    } else {
        dequantize_band<8>(args, buffers, out, share.row * BAND_ROWS, share.first * 8);
    }
}
