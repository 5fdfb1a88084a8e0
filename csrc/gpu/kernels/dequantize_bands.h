/* Dequantizes an affine matrix whose groups run down its columns. A thread takes a run of columns
 * through a band of rows that share their extras, so it reads those once. */
#include "codebook.h"

/* A run of 4-bit codes is one word, and a run of 8-bit codes two. */
FUNCTION uint code_in(const thread uint *words, int i, bool is_4bit) {
    return is_4bit ? (words[0] >> (4 * i)) & 15 : (words[i / 4] >> (i % 4 * 8)) & 255;
}

KERNEL(portable_dequantize_bands, GROUP_THREADS, DequantizeArguments, WRITES(out_bytes, 1),
       READS(code_bytes, 2), READS(scale_bytes, 3), READS(zero_point_bytes, 4),
       READS(min_value_bytes, 5)) {
    BEGIN_KERNEL;
    Share share = share_of(args.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    constant Codebook &book = args.codebook;
    long row = share.row * BAND_ROWS, column = share.first * CODEBOOK_RUN;
    int rows = count_before(row, args.rows.value, BAND_ROWS);
    MatrixRow located = locate_row(book, row, 0, 0);

    Source codes = open_source(code_bytes, book.values.operand);
    bool is_4bit = codes.dtype >= INT4;
    uint words[BAND_ROWS][2];
    UNROLL
    for (int r = 0; r < BAND_ROWS; r++) {
        long at = located.values + smaller(r, rows - 1) * book.values.strides[ROW_AXIS] + column;
        const device uint *run = (const device uint *)(codes.bytes + (is_4bit ? at / 2 : at));
        words[r][0] = run[0];
        words[r][1] = is_4bit ? 0u : run[1];
    }

    Run<CODEBOOK_RUN> scale =
        load_floats(book.scale, scale_bytes, located.scale, column, CODEBOOK_RUN);
    Run<CODEBOOK_RUN> zero = load_zero(book, zero_point_bytes, located, column, CODEBOOK_RUN);
    Run<CODEBOOK_RUN> minimum = load_minimum(book, min_value_bytes, located, column, CODEBOOK_RUN);
    Destination out = open_destination(out_bytes, args.out.operand);
    UNROLL
    for (int r = 0; r < BAND_ROWS; r++) {
        Run<CODEBOOK_RUN> run;
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            float steps = code_value(code_in(words[r], i, is_4bit), codes.dtype) - zero.at[i];
            run.at[i] = multiply_add(scale.at[i], steps, minimum.at[i]);
        }
        if (r < rows) {
            store_wide_run<CODEBOOK_RUN>(out, (row + r) * args.out.strides[ROW_AXIS] + column, run);
        }
    }
}
