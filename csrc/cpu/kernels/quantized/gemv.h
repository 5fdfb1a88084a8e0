/* A few rows times quantized columns. A step decodes one vector of a column's bytes (four if it is
 * wide), and multiplies each row by them. Each lane has neighbouring codes that share a scale. */

#define PREFETCH_BYTES 2048
#define BATCH_COLUMNS 8

typedef enum { DEQUANTIZED, LOOKED_UP, ONE_DIGIT, ALL_DIGITS } step_kind;

INLINE int digits_of(step_kind kind) {
    return kind == ALL_DIGITS ? MPSX_CPU_EXACT_DIGITS : kind == ONE_DIGIT;
}

/* Columns that go down the depth together. */
typedef struct {
    int64_t first, count, apart;
    /* Reading byte `start` of column `index` prefetches ahead + start * pace + index * gap. */
    const uint8_t *ahead;
    int64_t pace, gap;
} column_batch;

typedef struct {
    mpsx_cpu_codes codes;
    code_form form;
    nibble_table table;
} code_reader;

/* One column's share of a step. */
typedef struct {
    floats packed[4];
    floats scales, offsets;
} code_step;

INLINE floats spread_spans(const mpsx_cpu_codes *codes, const void *entries, int64_t first_span,
                           ints span_of_lane) {
    floats values = __builtin_expect(codes->span_dtype == MPSX_FLOAT16, true)
                        ? load_as_floats(entries, first_span, MPSX_FLOAT16, LANES)
                        : load_as_floats(entries, first_span, codes->span_dtype, LANES);
    return spread(values, span_of_lane);
}

INLINE void read_spans(code_step *step, const code_reader *reader, int64_t first_span,
                       ints span_of_lane) {
    const mpsx_cpu_codes *codes = &reader->codes;
    step->scales = spread_spans(codes, codes->scales, first_span, span_of_lane);
    floats offsets = splat(0);
    if (codes->offsets) {
        offsets = spread_spans(codes, codes->offsets, first_span, span_of_lane);
    }
    step->offsets = multiply_add(step->scales, splat(-reader->form.excess), offsets);
}

INLINE void add_floats(step_kind kind, int bits, int word_count, floats *totals,
                       const code_reader *reader, const code_step *step, const floats *x,
                       int64_t rows) {
    int per_word = 32 / bits, length = word_count * per_word, at_once = length < 8 ? length : 8;
    UNROLL for (int first = 0; first < length; first += at_once) {
        floats weights[8];
        if (kind == LOOKED_UP) {
            look_up_nibbles(weights, &reader->table, (words)step->packed[first / 8]);
        } else {
            UNROLL for (int index = 0; index < at_once; index++) {
                words packed = (words)step->packed[(first + index) / per_word];
                weights[index] = multiply_add(code_at(packed, bits, index % per_word), step->scales,
                                              step->offsets);
            }
        }
        for (int64_t row = 0; row < rows; row++) {
            const floats *values = x + row * length + first;
            floats sums[2] = {weights[0] * values[0], weights[1] * values[1]};
            UNROLL for (int index = 2; index < at_once; index++) {
                add_product(&sums[index % 2], weights[index], values[index]);
            }
            floats sum = sums[0] + sums[1];
            totals[row] = kind == LOOKED_UP ? multiply_add(sum, step->scales, totals[row])
                                            : totals[row] + sum;
        }
    }
}

INLINE void add_digits(int digits, int bits, int word_count, floats *totals, const code_step *step,
                       const char *x, int64_t rows) {
    int parts = 8 / bits;
    words bytes[8];
    UNROLL for (int index = 0; index < word_count * parts; index++) {
        bytes[index] = code_bytes((words)step->packed[index / parts], bits, index % parts);
    }
    for (int64_t row = 0; row < rows; row++, x += step_size(digits, word_count * 32 / bits)) {
        const digit_step *values = (const digit_step *)x;
        ints dots[MPSX_CPU_EXACT_DIGITS] = {0};
        UNROLL for (int index = 0; index < word_count * parts; index++) {
            UNROLL for (int digit = 0; digit < digits; digit++) {
                add_code_products(&dots[digit], bits, bytes[index],
                                  values->bytes[index * digits + digit]);
            }
        }
        floats products = finish_code_products(dots[digits - 1], bits);
        UNROLL for (int digit = digits - 2; digit >= 0; digit--) {
            products = multiply_add(products, splat(1 / DIGIT_BASE),
                                    finish_code_products(dots[digit], bits));
        }
        floats shifted = multiply_add(values->sums, step->offsets, totals[row]);
        totals[row] = multiply_add(products * values->scales, step->scales, shifted);
    }
}

typedef floats batch_totals[BATCH_COLUMNS][MPSX_CPU_QUANTIZED_ROWS];

/* The step from byte `start`, of which `count` bytes are there. Returns the next activations. */
INLINE const char *add_step(step_kind kind, int bits, int word_count, batch_totals totals,
                            const code_reader *reader, const column_batch *batch, const char *x,
                            int64_t rows, int64_t start, int64_t count, ints span_of_lane) {
    const mpsx_cpu_codes *codes = &reader->codes;
    int64_t span = start * (8 / bits) >> codes->span_shift;
    PRAGMA(GCC unroll 2)
    for (int64_t index = 0; index < batch->count; index++) {
        const uint8_t *ahead = batch->ahead + start * batch->pace + index * batch->gap;
        UNROLL for (int line = 0; line < word_count * 4 * LANES; line += 64) {
            __builtin_prefetch(ahead + line, 0, 2);
        }
        int64_t column = batch->first + index * batch->apart;
        code_step step;
        read_codes(word_count, step.packed, reader->form,
                   codes->bytes + column * codes->stride + start, count);
        read_spans(&step, reader, column * codes->span_stride + span, span_of_lane);
        if (digits_of(kind) > 0) {
            add_digits(digits_of(kind), bits, word_count, totals[index], &step, x, rows);
        } else {
            add_floats(kind, bits, word_count, totals[index], reader, &step, (const floats *)x,
                       rows);
        }
    }
    return x + rows * step_size(digits_of(kind), word_count * 32 / bits);
}

INLINE void sum_batch(step_kind kind, int bits, batch_totals totals, const code_reader *reader,
                      const column_batch *batch, const char *x, int64_t rows, int64_t depth,
                      bool has_wide_steps) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t index = 0; index < batch->count; index++) {
            totals[index][row] = splat(0);
        }
    }
    int32_t shift = reader->codes.span_shift;
    int64_t whole_bytes = depth * bits >> 3, start = 0;
    if (has_wide_steps) {
        ints span_of_lane = RUN_OF_LANE(lane_numbers()) * (128 / bits) >> shift;
        for (; start + 16 * LANES <= whole_bytes; start += 16 * LANES) {
            x = add_step(kind, bits, 4, totals, reader, batch, x, rows, start, 16 * LANES,
                         span_of_lane);
        }
    }
    ints first_code = lane_numbers() * (32 / bits), span_of_lane = first_code >> shift;
    for (; start + 4 * LANES <= whole_bytes; start += 4 * LANES) {
        x = add_step(kind, bits, 1, totals, reader, batch, x, rows, start, 4 * LANES, span_of_lane);
    }
    int32_t rest = (int32_t)(depth - start * (8 / bits));
    if (rest > 0) {
        /* Lanes past the end multiply by 0, but must not take a NaN from the next column. */
        add_step(kind, bits, 1, totals, reader, batch, x, rows, start,
                 mpsx_divide_up(rest * bits, 8), span_of_lane & (first_code < rest));
    }
}

INLINE void put_total(const mpsx_cpu_block *block, int64_t row, int64_t column, floats total) {
    float *sum = block->sums + row * block->sums_stride + column;
    *sum = block->accumulates ? *sum + sum_lanes(total) : sum_lanes(total);
}

/* One row is bound by memory, whose bandwidth is highest for two streams that lie far apart. */
INLINE void one_row(step_kind kind, int bits, const mpsx_cpu_block *restrict block,
                    const code_reader *reader, bool has_wide_steps) {
    const mpsx_cpu_codes *codes = &reader->codes;
    int64_t byte_count = mpsx_divide_up(block->depth * bits, 8);
    int64_t distance = codes->stride == byte_count
                           ? PREFETCH_BYTES
                           : mpsx_divide_up(PREFETCH_BYTES, byte_count) * codes->stride;
    int64_t half = mpsx_divide_up(block->columns, 2);
    for (int64_t left = 0; left < half; left++) {
        /* A column without a partner is done twice. */
        int64_t apart = left + half < block->columns ? half : 0;
        column_batch batch = {
            .first = left,
            .count = 2,
            .apart = apart,
            .ahead = codes->bytes + left * codes->stride + distance,
            .pace = 1,
            .gap = apart * codes->stride,
        };
        batch_totals totals;
        prefetch_extras(codes->upcoming, codes->upcoming_count, 2 * left, 2);
        sum_batch(kind, bits, totals, reader, &batch, block->a, 1, block->depth, has_wide_steps);
        put_total(block, 0, left, totals[0][0]);
        if (apart > 0) {
            put_total(block, 0, left + apart, totals[1][0]);
        }
    }
}

/* More rows come from the second-level cache, so each step of them serves several columns. */
INLINE void several_rows(step_kind kind, int bits, const mpsx_cpu_block *restrict block,
                         const code_reader *reader, bool has_wide_steps) {
    const mpsx_cpu_codes *codes = &reader->codes;
    /* Memory is fastest when it is prefetched in address order. */
    bool is_one_run = codes->stride == mpsx_divide_up(block->depth * bits, 8);
    int64_t step_bytes = (has_wide_steps ? 16 : 4) * LANES;
    for (int64_t left = 0; left < block->columns; left += BATCH_COLUMNS) {
        column_batch batch = {
            .first = left,
            .count = mpsx_min(BATCH_COLUMNS, block->columns - left),
            .apart = 1,
            .ahead = codes->bytes + (left + BATCH_COLUMNS) * codes->stride,
            .pace = is_one_run ? BATCH_COLUMNS : 1,
            .gap = is_one_run ? step_bytes : codes->stride,
        };
        batch_totals totals;
        prefetch_extras(codes->upcoming, codes->upcoming_count, left, batch.count);
        sum_batch(kind, bits, totals, reader, &batch, block->a, block->rows, block->depth,
                  has_wide_steps);
        for (int64_t row = 0; row < block->rows; row++) {
            for (int64_t index = 0; index < batch.count; index++) {
                put_total(block, row, left + index, totals[index][row]);
            }
        }
    }
}

INLINE code_reader reader_of(step_kind kind, int bits, const mpsx_cpu_codes *codes) {
    code_reader reader = {.codes = *codes,
                          .form = form_of(codes, bits, digits_of(kind) > 0 && bits == 8)};
    if (kind == LOOKED_UP) {
        reader.table = make_nibble_table(codes->table);
    }
    return reader;
}

typedef void quantized_gemv(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,
                            bool has_wide_steps);

/* Separate functions, since one that held them all would compile slowly and badly. */
#define DEFINE_GEMV(name, loop, kind, bits)                                                        \
    static void name(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,                     \
                     bool has_wide_steps) {                                                        \
        code_reader reader = reader_of(kind, bits, codes);                                         \
        loop(kind, bits, block, &reader, has_wide_steps);                                          \
    }
#define DEFINE_GEMVS(name, kind, bits)                                                             \
    DEFINE_GEMV(name##_row, one_row, kind, bits)                                                   \
    DEFINE_GEMV(name##_rows, several_rows, kind, bits)                                             \
    static quantized_gemv *const name[] = {name##_row, name##_rows};

DEFINE_GEMVS(looked_up_nibbles, LOOKED_UP, 4)
DEFINE_GEMVS(dequantized_nibbles, DEQUANTIZED, 4)
DEFINE_GEMVS(dequantized_bytes, DEQUANTIZED, 8)
DEFINE_GEMVS(rounded_nibbles, ONE_DIGIT, 4)
DEFINE_GEMVS(rounded_bytes, ONE_DIGIT, 8)
DEFINE_GEMVS(exact_nibbles, ALL_DIGITS, 4)
DEFINE_GEMVS(exact_bytes, ALL_DIGITS, 8)

static void dot_codes(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,
                      const mpsx_cpu_arrangement *arrangement) {
    if (block->rows == 1 && arrangement->digits == 1 && arrangement->has_wide_steps &&
        dot_rounded_row(block, codes)) {
        return;
    }
    bool is_4bit = codes->bits == 4;
    quantized_gemv *const *kernels;
    if (codes->table) {
        kernels = looked_up_nibbles;
    } else if (arrangement->digits == 0) {
        kernels = is_4bit ? dequantized_nibbles : dequantized_bytes;
    } else if (arrangement->digits == 1) {
        kernels = is_4bit ? rounded_nibbles : rounded_bytes;
    } else {
        kernels = is_4bit ? exact_nibbles : exact_bytes;
    }
    kernels[block->rows > 1](block, codes, arrangement->has_wide_steps);
}
