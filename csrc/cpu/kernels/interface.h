/* The inner loops. Each file in isa/ compiles the ones in kernels/ for one instruction set.
 * Strides count elements, and no kernel reads or writes past what it is given. */
#pragma once

#include "core/base/dtype.h"

#define MPSX_CPU_GEMM_DEPTH 256
#define MPSX_CPU_ROUNDED_GEMM_DEPTH 1024
/* A matrix of long rows is best read in bands of this many rows. */
#define MPSX_CPU_BAND_DEPTH 8
#define MPSX_CPU_QUANTIZED_ROWS 24
#define MPSX_CPU_EXACT_DIGITS 3
#define MPSX_CPU_SMALL_DOTS 8
#define MPSX_CPU_PANEL_VECTORS 2
#define MPSX_CPU_CODE_BAND_VECTORS 8

/* out = alpha * (a @ b) + beta * c, where all but `a` have contiguous rows. `c` may be NULL. */
typedef struct {
    const float *a, *b, *c;
    float *out;
    int64_t a_row_stride, a_column_stride, b_stride, c_stride, out_stride;
    int32_t m, n, k;
    float alpha, beta;
} mpsx_cpu_small_product;

/* sums = a @ b, or sums += a @ b. Each kernel says how its operands lie. */
typedef struct {
    const void *a, *b;
    int64_t a_stride, b_stride;
    mpsx_dtype b_dtype;
    int64_t prefetch_distance; /* in bytes, ahead of what is being read of `b`; 0 for none */
    float *sums;
    int64_t sums_stride;
    int64_t rows, columns, depth;
    bool accumulates;
    /* For `gemm` alone: NULL, or more to add to the sums. */
    const float *addends;
    int64_t addends_stride;
} mpsx_cpu_block;

/* Whether a panel of `streaming_gemm`, with so many columns left, has two steps of the depth side
 * by side in each. That way half a panel's columns fill its vectors. */
static inline bool mpsx_cpu_holds_pairs(int64_t columns, int64_t depth, int64_t width) {
    return 2 * columns <= width && depth % 2 == 0;
}

/* For each line of 8-bit codes that stand for scale * (code - zero), and the sum of its codes. */
typedef struct {
    float *scales;
    int32_t *zeros, *sums;
} mpsx_cpu_code_terms;

/* Contiguous codes in groups of `length`, of which the first is `skipped` codes short. They stand
 * for table[code] * scale, or without a table for scale * (code - code_offset - zero) + minimum. */
typedef struct {
    int32_t bits;
    bool is_signed, bypasses_cache;
    float code_offset;
    int64_t length, skipped;
    const float *table, *scales, *zeros, *minima;
} mpsx_cpu_groups;

/* Memory to prefetch for the next call: `column_size` bytes for each of this call's columns. */
typedef struct {
    const char *address;
    int64_t column_size;
} mpsx_cpu_upcoming;

/* Columns of contiguous codes. A span is 2^span_shift codes that share a scale and any offset. They
 * stand for scale * (code - code_offset) + offset, or for table[code] * scale. A vector's worth of
 * memory after the last scale and offset must be readable. */
typedef struct {
    const uint8_t *bytes;
    int64_t stride; /* in bytes */
    int32_t bits, code_offset, span_shift;
    bool is_signed;
    const float *table;
    const void *scales, *offsets;
    mpsx_dtype span_dtype; /* float32, unless the kernel is `dot_codes` */
    int64_t span_stride;
    mpsx_cpu_upcoming upcoming[3];
    int32_t upcoming_count;
} mpsx_cpu_codes;

/* Memory to prefetch while a band of codes is multiplied. */
typedef struct {
    /* As many bytes as the band has: in one run if `is_one_run`, and else in the band's shape. */
    const uint8_t *codes;
    bool is_one_run;
    mpsx_cpu_upcoming extras[3];
    int32_t extra_count;
} mpsx_cpu_next_band;

/* How activations are laid out for `dot_codes`. A step is the depth that one vector of codes
 * covers, and holds every row. Each lane has as many neighbours as a 32-bit word has codes. */
typedef struct {
    int32_t bits; /* of the codes */
    /* 0 keeps floats. Otherwise a lane has one scale, and each of its values is this many signed
     * bytes: 1, or MPSX_CPU_EXACT_DIGITS, which are as many bits as a float has. */
    int32_t digits;
    /* Wide steps give a lane four words' worth. They are used while enough depth is left. */
    bool has_wide_steps;
} mpsx_cpu_arrangement;

/* A stack of rows that will soon be needed. A kernel prefetches a few at a time as it works. */
typedef struct {
    int64_t count;
    int64_t pace; /* in bytes, for each step of a tile */
    struct {
        const char *start, *end;
    } rows[2048];
} mpsx_cpu_wanted_rows;

/* Up to MPSX_CPU_PANEL_VECTORS vectors of attention's queries, one in each lane, and some keys for
 * them to meet. The queries, biases, scores and results are transposed: a line of that many vectors
 * holds one element of every query. */
typedef struct {
    const float *queries, *keys, *values;
    int64_t key_stride, value_stride;
    int64_t rows, key_count, key_size, value_size;
    float softcap;                /* 0 for none */
    const float *biases;          /* to add to the scores, where -inf hides a key; may be NULL */
    bool shares_biases;           /* whether a key has one bias in place of a line */
    const int32_t *starts, *ends; /* of the keys that each query may see; NULL for all */
    float *scores;                /* scratch, with a line for each key */
    /* The running softmax, where a key's weight is exp(score - greatest). */
    float *results, *greatest, *totals;
    mpsx_cpu_wanted_rows *wanted;
} mpsx_cpu_panel;

/* One function over contiguous elements. An argument that it lacks repeats the last. `out` may be
 * an argument of its own width. `count` is a multiple of MPSX_CPU_GROUP, or of MPSX_CPU_FLOAT_GROUP
 * where the arguments and the result are all floats. With bit i of `repeats`, argument i is one
 * such group of equal elements, which stand for them all. */
#define MPSX_CPU_GROUP 64
#define MPSX_CPU_FLOAT_GROUP 16
#define MPSX_CPU_DTYPES (MPSX_LAST_DTYPE + 1)
typedef void mpsx_cpu_loop(void *out, const void *first, const void *second, const void *third,
                           int64_t count, uint32_t repeats);

/* A loop over rows of any length. The result is operand 0, and the loop's arguments follow. One
 * that repeats has a single element for each row. The result may be any of the others. */
#define MPSX_CPU_LOOP_OPERANDS 4
typedef struct {
    mpsx_cpu_loop *loop;
    int32_t group, arity;
    uint32_t repeats;
    int64_t rows, length;
    struct {
        char *address;
        int64_t size, stride; /* in bytes: of an element, and from row to row */
    } operands[MPSX_CPU_LOOP_OPERANDS];
} mpsx_cpu_looped_rows;

/* One step of a chain, which keeps a few vectors of a running float32 value in the processor's
 * registers. Its operands are numbers in a list of addresses. A call uses all of them, and loses
 * the running value. The other kinds use only `operand` or `number`. */
typedef enum {
    MPSX_CPU_LINK_LOAD,
    MPSX_CPU_LINK_STORE,
    MPSX_CPU_LINK_ADD,
    MPSX_CPU_LINK_SUBTRACT,
    MPSX_CPU_LINK_SUBTRACT_FROM,
    MPSX_CPU_LINK_MULTIPLY,
    MPSX_CPU_LINK_DIVIDE,
    MPSX_CPU_LINK_DIVIDE_INTO,
    MPSX_CPU_LINK_SQUARE,
    MPSX_CPU_LINK_ADD_NUMBER,
    MPSX_CPU_LINK_MULTIPLY_NUMBER,
    MPSX_CPU_LINK_PREFETCH,
    MPSX_CPU_LINK_CALL,
} mpsx_cpu_link_kind;

typedef struct {
    uint8_t kind, operand, arguments[3];
    union {
        mpsx_cpu_loop *loop;
        float number;
    };
} mpsx_cpu_link;

/* One or more contiguous rows, of any length. */
typedef struct {
    const void *values;
    mpsx_dtype dtype;
    int64_t rows, length, stride;
} mpsx_cpu_terms;

/* Reduces each row, or each column. Halves give float32. */
typedef void mpsx_cpu_fold(void *out, const mpsx_cpu_terms *terms);
typedef struct {
    mpsx_cpu_fold *rows, *columns;
} mpsx_cpu_folds;

/* For argmax and argmin, where a NaN beats any number. They take no halves. */
typedef struct {
    /* For the greatest, and the least. Where an element beats its column's extreme it replaces
     * that, and `first` plus its row replaces the column's place. */
    void (*down_columns[2])(void *extremes, int32_t *places, const mpsx_cpu_terms *terms,
                            int32_t first);
    /* The first place of `extreme`, which may be NaN, or else the last place. Not for bools. */
    int64_t (*find)(const void *values, int64_t count, const void *extreme);
} mpsx_cpu_searches;

/* Elements of `size` bytes, and their strides on each side of a move. The sides share no byte. */
typedef struct {
    int32_t size;
    int64_t rows, columns, to_row, to_column, from_row, from_column;
} mpsx_cpu_plane;

/* A key is a signed integer that compares as its element should: of 64 bits if that has as many,
 * and else of 32. Both zeros have one key, and so have all NaNs. */
typedef struct {
    int32_t size;     /* of an element */
    int32_t infinity; /* its bits, or 0 for integers */
    int64_t flips;    /* the bits that are inverted last */
} mpsx_cpu_order;

/* Sorts move entries: signed integers of 32 bits, or of 64 if they are wide. */
typedef struct {
    int64_t lowest, highest;
} mpsx_cpu_extremes;

static inline int64_t mpsx_cpu_entry_at(bool are_wide, const void *entries, int64_t at) {
    return are_wide ? ((const int64_t *)entries)[at] : ((const int32_t *)entries)[at];
}

static inline void mpsx_cpu_set_entry(bool are_wide, void *entries, int64_t at, int64_t entry) {
    if (are_wide) {
        ((int64_t *)entries)[at] = entry;
    } else {
        ((int32_t *)entries)[at] = (int32_t)entry;
    }
}

/* `width` rows of `length` elements, each of which is a column of `values`. The rest is for norms,
 * and `weight` and `bias` may be NULL. */
typedef struct {
    float *values;
    int64_t length, width;
    const float *weight, *bias;
    float epsilon;
} mpsx_cpu_strip;

/* Neighbouring windows that each have the same grid of taps. A pixel is at least a vector of
 * contiguous channels. Each result is the greatest of its taps, or their sum over `divisor`. */
typedef struct {
    void *out;
    const void *source;
    mpsx_dtype dtype;
    int64_t count, channels, out_stride, source_stride;
    int64_t taps[2], tap_strides[2];
    bool takes_greatest;
    float divisor;
} mpsx_cpu_pooled_pixels;

/* Floats of which element (i, j) lies rows[i] + columns[j] elements from `address`. */
typedef struct {
    char *address;
    mpsx_dtype dtype;
    const int64_t *rows, *columns;
} mpsx_cpu_gathered;

static inline __attribute__((always_inline)) bool mpsx_cpu_are_adjacent(const int64_t *offsets,
                                                                        int64_t count) {
    int64_t gaps = 0;
    for (int64_t index = 0; index < count; index++) {
        gaps |= (offsets[index] - offsets[0]) ^ index;
    }
    return gaps == 0;
}

/* A matrix cut into panels of `width` columns, which are whole vectors. A panel's rows follow one
 * another, with room up to a multiple of MPSX_CPU_PANEL_ROWS. Panels are `stride` apart. */
#define MPSX_CPU_PANEL_ROWS 8
typedef struct {
    float *values;
    int64_t rows, columns, width, stride;
} mpsx_cpu_panels;

/* What is done to results as they are stored, in this order. Each pointer may be NULL. */
typedef struct {
    const float *row_divisors, *row_addends, *column_addends;
    bool rectifies;
} mpsx_cpu_finish;

/* A stack of cache lines that will soon be needed. A gathered tile prefetches `pace` of them in
 * each MPSX_CPU_PACED_STEPS steps of the depth. Many at once would stall it. */
#define MPSX_CPU_PACED_STEPS 8
typedef struct {
    int64_t count, pace;
    const char *lines[2560];
} mpsx_cpu_wanted_lines;

/* sums = a @ b, or sums += a @ b, where `a` is float32 and panels are `gathered_columns` wide. The
 * last panel of `b` is only as many vectors wide as it needs. */
typedef struct {
    mpsx_cpu_panels sums, b;
    mpsx_cpu_gathered a;
    bool accumulates;
    /* If `out` has an address, the results go there and not to `sums`, with any residual and the
     * finish. Both are then float32, and their columns are adjacent and fill whole vectors. */
    mpsx_cpu_gathered out, residual;
    mpsx_cpu_finish finish;
    mpsx_cpu_wanted_lines *wanted;
} mpsx_cpu_gathered_product;

typedef struct {
    const char *name;
    int32_t lanes;                              /* floats in a vector */
    int32_t gemm_columns, rounded_gemm_columns; /* in a panel */

    /* out[row][column] = source[row][column], or source[column][row], from floats. */
    void (*load_rows)(float *out, int64_t out_stride, const void *source, int64_t source_stride,
                      mpsx_dtype dtype, int64_t rows, int64_t columns);
    void (*load_columns)(float *out, int64_t out_stride, const void *source, int64_t source_stride,
                         mpsx_dtype dtype, int64_t rows, int64_t columns);
    /* memcpy with streaming stores where the processor has them. It prefetches as many bytes at
     * `upcoming`. It needs a fence before another thread reads the result. */
    void (*stream)(char *out, const char *source, int64_t size, const char *upcoming);
    void (*move_plane)(void *to, const void *from, const mpsx_cpu_plane *plane);
    void (*store_halves)(uint16_t *out, mpsx_dtype dtype, const float *values, int64_t count);

    void (*load_nibbles)(float *out, const uint8_t *codes, bool is_signed, int64_t count);
    void (*decode_groups)(float *out, const uint8_t *codes, const mpsx_cpu_groups *groups,
                          int64_t count);
    /* For affine codes that each have their own scale, zero and minimum: `length` is 1. The last
     * two may be NULL. */
    void (*decode_each)(float *out, const uint8_t *codes, const mpsx_cpu_groups *groups,
                        int64_t count);
    /* codes = scales * (codes - code_offset - zeros) + minima */
    void (*apply_affine)(float *codes, const float *scales, const float *zeros, const float *minima,
                         float code_offset, int64_t count);

    void (*small_product)(const mpsx_cpu_small_product *product);
    /* For one contiguous row of `a`: see small_gemv.h. */
    void (*small_dots)(const mpsx_cpu_small_product *product);
    void (*small_combination)(const mpsx_cpu_small_product *product);
    /* `a` is float32 rows, and `b` panels with room for MPSX_CPU_GEMM_DEPTH rows. */
    void (*gemm)(const mpsx_cpu_block *block);
    /* For an `a` that comes from memory, so prefetch_distance is ahead of its rows. The panels of
     * `b` follow each other closely, and `sums` has room for whole panels. */
    void (*streaming_gemm)(const mpsx_cpu_block *block);
    /* These two are NULL without an instruction for them. A panel has four codes of a column in
     * each word. The first perhaps flips their top bits, and then sums each column. The second is
     * as `streaming_gemm`, for rows of codes of the other sign than b_dtype, whose sums it finds.
     */
    void (*sum_code_panel)(int32_t *sums, uint32_t *panel, int64_t steps, bool flips,
                           bool is_signed);
    void (*integer_gemm)(const mpsx_cpu_block *block, const mpsx_cpu_code_terms terms[2]);
    /* `a` is float32 rows, and `b` floats in contiguous columns for one and rows for the other. */
    void (*dot_columns)(const mpsx_cpu_block *block);
    void (*combine_rows)(const mpsx_cpu_block *block);
    /* out = alpha * x + beta * y, where `y` may be NULL and `out` may be either. */
    void (*scale_add)(float *out, float alpha, const float *x, float beta, const float *y,
                      int64_t count);

    /* Whether exact digits would hold a row as well as floats do. */
    bool (*suits_digits)(const float *values, int64_t count);
    /* Writes one of `rows` rows. Zeros follow `values`, up to a multiple of 32 * `lanes`. */
    void (*arrange)(void *out, const float *values, int64_t count,
                    const mpsx_cpu_arrangement *arrangement, int64_t row, int64_t rows);
    /* `a` is up to MPSX_CPU_QUANTIZED_ROWS arranged rows. The scales have a row for each column. */
    void (*dot_codes)(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,
                      const mpsx_cpu_arrangement *arrangement);
    /* `a` is one float32 row. `b` is rows of codes with extras as for `decode_each`, and its width
     * is a multiple of MPSX_CPU_CODE_BAND_VECTORS vectors. */
    void (*combine_code_band)(const mpsx_cpu_block *block, const mpsx_cpu_groups *each,
                              const mpsx_cpu_next_band *next);
    /* Packs panels for `gemm`. The scales have a row for each span. */
    void (*dequantize_panels)(float *panels, const mpsx_cpu_codes *codes, int64_t columns,
                              int64_t depth);
    /* Writes 40 bytes for each 32 values, which are followed by zeros as for `arrange`. */
    void (*round_blocks)(void *out, const float *values, int64_t count, int32_t bits);
    /* `a` is such rows, with a stride in bytes. The codes are one panel, whose scales have a row
     * for each span. It needs two bytes of scratch a code. */
    void (*rounded_gemm)(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes, void *scratch);
    /* Takes up to `lanes` rows from `round_blocks`, `stride` bytes apart, and gives each a lane. It
     * writes 10 vectors for each 32 of the depth. */
    void (*deal_rows)(void *out, const void *rows, int64_t stride, int64_t count, int64_t depth);
    /* `a` is such groups of rows, with a stride in bytes. The scales have a row for each column,
     * and so have the sums, in whole vectors. */
    void (*swapped_rounded_gemm)(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes);

    /* By function and the dtype of its last argument. Halves have only the cheapest functions, and
     * are otherwise widened first. The second table has some for a second argument that repeats. */
    mpsx_cpu_loop *const (*function_loops)[MPSX_CPU_DTYPES];
    mpsx_cpu_loop *const (*number_loops)[MPSX_CPU_DTYPES];
    /* By the dtypes from and to. Halves convert to and from float32, and bfloat16 from integers
     * that float32 would round. From a half to itself rounds float32 to that. */
    mpsx_cpu_loop *const (*conversion_loops)[MPSX_CPU_DTYPES];
    void (*loop_over_rows)(const mpsx_cpu_looped_rows *rows);
    /* By reduction and dtype, and by dtype. Floats count as float32, and bools as uint8. */
    const mpsx_cpu_folds (*folds)[MPSX_CPU_DTYPES];
    const mpsx_cpu_searches *searches;
    /* The first place in each row of bools that has this truth, or else the rows' length. */
    void (*find_truths)(int64_t *places, const mpsx_cpu_terms *terms, bool truth);
    /* By dtype: the 64-bit sums of bools and narrower integers, in columns of a limited height. */
#define MPSX_CPU_MOST_NARROW_TERMS 128
    const mpsx_cpu_folds *narrow_sums;
    /* The sum of each float32 row, times factors that lie the same way. */
    void (*sum_products)(float *out, const mpsx_cpu_terms *terms, const float *factors);
    /* `count` is a multiple of MPSX_CPU_FLOAT_GROUP. */
    void (*run_chain)(const mpsx_cpu_link *links, int32_t length, char *const *addresses,
                      int64_t count);

    /* In all of these, `out` may be a source. */
    /* Adds the differences from `mean` to sums[0], and their squares to sums[1]. */
    void (*sum_deviations)(double sums[2], const float *values, float mean, int64_t count);
    /* out = (values - mean - correction) * scale * weight + bias. The last two may be NULL. */
    void (*normalize)(float *out, const float *values, float mean, float correction, float scale,
                      const float *weight, const float *bias, int64_t count);
    /* NaN if any value is. */
    float (*greatest)(const float *values, int64_t count);
    /* out = exp(values - shift), where no value exceeds `shift`. Returns their sum. */
    float (*exponentiate)(float *out, const float *values, float shift, int64_t count);
    /* Adds those that are 1 to sums[0], and the rest, which a 1 could round away, to sums[1]. */
    void (*sum_exponentials)(double sums[2], const float *values, float shift, int64_t count);
    /* In place. */
    void (*softmax_strip)(const mpsx_cpu_strip *strip, bool takes_logarithm);
    void (*normalize_strip)(const mpsx_cpu_strip *strip, bool is_centered);
    void (*pool_pixels)(const mpsx_cpu_pooled_pixels *run);
    /* Of the float32 products of the position and the frequencies. */
    void (*find_angles)(float *cosines, float *sines, float position, const float *frequencies,
                        int64_t count);
    void (*rotate)(float *const out[2], const float *const pairs[2], const float *cosines,
                   const float *sines, int64_t count);

    /* panels = matrix, or panels += matrix. The rest of a last vector gets zeros. */
    void (*load_gathered)(const mpsx_cpu_panels *panels, const mpsx_cpu_gathered *matrix,
                          bool adds);
    void (*store_gathered)(const mpsx_cpu_gathered *matrix, const mpsx_cpu_panels *panels,
                           const mpsx_cpu_finish *finish);
    void (*multiply_gathered)(const mpsx_cpu_gathered_product *product);
    int32_t gathered_columns;
    /* Row i of one panel becomes the sum over j of weights[j] * windows[i, j], where each is a row
     * of that width; or without weights, the greatest of windows[i, j]. With `accumulates`, what
     * the row held counts too. Or else sums can go to `out`, whose rows are whole vectors of
     * float32, with the column addends and the ReLU of `finish`. */
    void (*join_windows)(const mpsx_cpu_panels *results, const mpsx_cpu_gathered *windows,
                         int64_t taps, const float *weights, bool accumulates,
                         const mpsx_cpu_gathered *out, const mpsx_cpu_finish *finish);

    /* Returns whether the keys tell every element's bits, which those of a NaN or a -0 do not. */
    bool (*make_keys)(void *keys, const void *elements, const mpsx_cpu_order *order, int64_t count);
    void (*make_elements)(void *elements, const void *keys, const mpsx_cpu_order *order,
                          int64_t count);
    /* Puts a column below each key, counting up from `column`, and again from 0 at `length`. */
    void (*attach_columns)(int64_t *entries, const int32_t *keys, int64_t count, int64_t column,
                           int64_t length);
    /* How many of the sorted elements have a key less than each of `keys`, or no greater. */
    void (*search_keys)(int64_t *places, const void *sorted, int64_t stride, int64_t length,
                        const mpsx_cpu_order *order, const void *keys, int64_t count,
                        bool counts_equal);
    /* Rows of entries that fit 16 vectors each. `to` may be `from`. */
    void (*sort_short_rows)(void *to, const void *from, bool are_wide, int64_t rows,
                            int64_t length);
    /* Puts the entries that are less than `pivot` first, in their order, and counts them. */
    int64_t (*partition)(void *to, const void *from, bool are_wide, int64_t count, int64_t pivot);
    mpsx_cpu_extremes (*find_extremes)(const void *entries, bool are_wide, int64_t count);

    /* A mask is bool or floats, and stands for biases: false is -inf, and true is 0. */
    void (*load_mask)(float *biases, const void *mask, mpsx_dtype dtype, int64_t count);
    /* How many elements in a row, at either end, stand for `bias`. */
    int64_t (*count_leading)(const void *mask, mpsx_dtype dtype, float bias, int64_t count);
    int64_t (*count_trailing)(const void *mask, mpsx_dtype dtype, float bias, int64_t count);
    /* Applies a softcap and biases, as mpsx_cpu_panel has them, to one row. */
    void (*adjust_scores)(float *scores, float softcap, const float *biases, int64_t count);
    bool (*are_finite)(const float *values, int64_t stride, int64_t rows, int64_t columns);
    void (*attend_panel)(const mpsx_cpu_panel *panel);
} mpsx_cpu_kernels;
