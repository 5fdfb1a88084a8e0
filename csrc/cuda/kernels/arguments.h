/* The arguments of CUDA's own kernels, for the host and the device alike. Dtypes are mpsx_dtype. */
#ifndef MPSX_CUDA_KERNELS_ARGUMENTS_H
#define MPSX_CUDA_KERNELS_ARGUMENTS_H

typedef struct {
    char *data;
    long long token_stride, column_stride;
    int dtype;
} mpsx_cuda_matrix;

/* How much of the depth one warp prepares. It divides the padded depth. */
#define MPSX_CUDA_PREPARED_STEP 128
#define MPSX_CUDA_REORDERED_TOKENS 8

typedef struct {
    mpsx_cuda_matrix source;
    /* Of `half_dtype`: (tokens, term_count, padded_depth). With `block_tokens`, for warp groups:
     * (token blocks, padded_depth / 8, term_count, block_tokens, 8), in the tensor cores' order. */
    char *terms;
    /* (padded_depth / span, sums_stride). With `splits_sums`, each is two bfloat16 terms, and they
     * are (padded_depth / span / 4, sums_stride, 4). */
    float *sums;
    int tokens, depth, padded_depth;
    int term_count, half_dtype, span, sums_stride, block_tokens, splits_sums;
    int only_reorders; /* the source is of `half_dtype` already, in aligned runs of 8 */
} mpsx_cuda_prepare_arguments;

/* Rows of `source` and of `out` are whole words, and those of `out` start on multiples of 16 bytes.
 */
typedef struct {
    const char *source;
    char *out;
    long long source_pitch, out_pitch; /* in bytes */
    int rows, words;                   /* of the source */
} mpsx_cuda_transpose_arguments;

/* A block takes so many words of the source's rows, and makes so many bytes of the result's. */
#define MPSX_CUDA_TRANSPOSED_WORDS 32
#define MPSX_CUDA_TRANSPOSED_BYTES 64

/* A scale, minimum or zero point. Span s lies in group 2 * s * group_multiplier / 2^32. */
typedef struct {
    const char *data;
    int row_stride, group_stride;
    unsigned group_multiplier;
} mpsx_cuda_extra;

typedef struct {
    const char *codes, *activations, *table;
    const float *sums;
    mpsx_cuda_extra scale, minimum, zero_point;
    mpsx_cuda_matrix addend, out;
    int rows, tokens, depth, activation_depth;
    int code_row_bytes, token_bytes, sums_stride, table_stride, table_dtype;
    unsigned code_signs;  /* the sign bit of each code in a word, or 0 for unsigned codes */
    int zero_point_sign;  /* likewise, of one zero point */
    int code_shift;       /* added to a centered code to give its value */
    int results_are_wide; /* `out` and any addend are of the half dtype, in aligned runs of 4 */
    float alpha, beta;
    mpsx_cuda_matrix source; /* the activations as they were given */
} mpsx_cuda_quantized_arguments;

#endif
