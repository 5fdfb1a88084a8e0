/* A few rows against quantized columns. A step takes one vector of a column's bytes, so each lane
 * has a word of 8 or 4 neighbouring codes, which share a scale. */

#define QUANTIZED_ROWS 4
#define QUANTIZED_COLUMNS 4
#define PREFETCH_COLUMNS 8

typedef enum { EXACT, EXACT_TABLE, ROUNDED } quantized_kind;

/* Codes are used as unsigned, but for bytes in an integer dot product, which are signed. */
typedef struct {
    uint32_t flip; /* converts a word of them, by exclusive or */
    float excess;  /* what each then holds beyond its value */
} code_form;

INLINE code_form form_of(const mpsx_cpu_codes *codes, int bits, bool as_signed) {
    float sign = (float)(1 << (bits - 1));
    float excess =
        (float)codes->code_offset + (codes->is_signed ? sign : 0) - (as_signed ? sign : 0);
    uint32_t signs = bits == 4 ? 0x88888888 : 0x80808080;
    return (code_form){codes->is_signed == as_signed ? 0 : signs, excess};
}

typedef struct {
    const uint8_t *bytes[QUANTIZED_COLUMNS];
    int64_t spans[QUANTIZED_COLUMNS]; /* where each column's scales and offsets start */
    floats sums[QUANTIZED_ROWS][QUANTIZED_COLUMNS];
} quantized_tile;

INLINE void exact_step(int bits, bool has_table, int rows, floats *sums, const char *a,
                       int64_t a_stride, words packed, floats scale, floats offset,
                       const nibble_table *table) {
    floats entries[8];
    if (has_table) {
        look_up_nibbles(entries, table, packed);
    }
    UNROLL for (int place = 0; place < 32 / bits; place++) {
        floats weights;
        if (has_table) {
            weights = entries[place] * scale;
        } else {
            weights =
                multiply_add(to_floats(packed >> place * bits & ((1u << bits) - 1)), scale, offset);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            floats *sum = &sums[row * QUANTIZED_COLUMNS];
            *sum = multiply_add(weights, ((const floats *)(a + row * a_stride))[place], *sum);
        }
    }
}

INLINE void rounded_step(int bits, bool has_offsets, int rows, floats *sums, const char *a,
                         int64_t a_stride, words packed, floats scale, floats offset,
                         float excess) {
    UNROLL for (int row = 0; row < rows; row++) {
        const rounded_eights *eights = (const rounded_eights *)(a + row * a_stride);
        const rounded_fours *fours = (const rounded_fours *)eights;
        ints dots;
        if (bits == 4) {
            dots = add_nibble_products((ints){0}, packed & 0x0f0f0f0f, eights->bytes[0]);
            dots = add_nibble_products(dots, packed >> 4 & 0x0f0f0f0f, eights->bytes[1]);
            dots = finish_nibble_products(dots);
        } else {
            dots = add_byte_products((ints){0}, packed, fours->bytes[0]);
        }
        floats totals = bits == 4 ? eights->sums : fours->sums;
        floats terms = multiply_add(to_floats((words)dots),
                                    bits == 4 ? eights->scales : fours->scales, totals * -excess);
        floats *sum = &sums[row * QUANTIZED_COLUMNS];
        *sum = multiply_add(terms, scale, *sum);
        if (has_offsets) {
            *sum = multiply_add(totals, offset, *sum);
        }
    }
}

/* `byte_count` is less than a vector's only for the last step. */
INLINE void quantized_step(quantized_kind kind, int bits, bool has_offsets, int rows, int columns,
                           quantized_tile *tile, const char *a, int64_t a_stride,
                           const mpsx_cpu_codes *codes, code_form form, const nibble_table *table,
                           int64_t step, ints span_of_lane, int64_t byte_count) {
    int64_t first_span = step * (32 / bits * LANES) >> codes->span_shift;
    a += step * (int64_t)(kind != ROUNDED ? 32 / bits * sizeof(floats)
                          : bits == 4     ? sizeof(rounded_eights)
                                          : sizeof(rounded_fours));
    UNROLL for (int column = 0; column < columns; column++) {
        const uint8_t *bytes = tile->bytes[column] + step * 4 * LANES;
        __builtin_prefetch(bytes + PREFETCH_COLUMNS * codes->stride);
        words packed = byte_count < 4 * LANES ? load_bytes(bytes, byte_count) : (words)load(bytes);
        int64_t span = tile->spans[column] + first_span;
        floats scale = spread(codes->scales + span, span_of_lane);
        floats offset = has_offsets ? spread(codes->offsets + span, span_of_lane) : splat(0);
        floats *sums = &tile->sums[0][column];
        if (kind == ROUNDED) {
            rounded_step(bits, has_offsets, rows, sums, a, a_stride, packed ^ form.flip, scale,
                         offset, form.excess);
        } else if (kind == EXACT_TABLE) {
            exact_step(bits, true, rows, sums, a, a_stride, packed, scale, offset, table);
        } else {
            exact_step(bits, false, rows, sums, a, a_stride, packed ^ form.flip, scale,
                       multiply_add(scale, splat(-form.excess), offset), table);
        }
    }
}

/* Those rows against every column, `columns` at a time. */
INLINE void quantized_rows(quantized_kind kind, int bits, bool has_offsets, int rows, int columns,
                           const mpsx_cpu_block *restrict block,
                           const mpsx_cpu_codes *restrict codes, int64_t top) {
    const char *a = (const char *)block->a + top * block->a_stride;
    code_form form = form_of(codes, bits, kind == ROUNDED && bits == 8);
    nibble_table table;
    if (kind == EXACT_TABLE) {
        table = make_nibble_table(codes->table);
    }
    int64_t steps = block->depth / (32 / bits * LANES);
    int32_t rest = (int32_t)(block->depth % (32 / bits * LANES));
    ints first_code = lane_numbers() * (32 / bits), span_of_lane = first_code >> codes->span_shift;
    /* Lanes past the end have activations of 0, but must not take a NaN from the next column. */
    ints last_span_of_lane = span_of_lane & (first_code < rest);

    for (int64_t left = 0; left < block->columns; left += columns) {
        quantized_tile tile;
        UNROLL for (int column = 0; column < QUANTIZED_COLUMNS; column++) {
            /* Past the edge, the last column is done again. */
            int64_t index = mpsx_min(left + column, block->columns - 1);
            tile.bytes[column] = codes->bytes + index * codes->stride;
            tile.spans[column] = index * codes->span_stride;
            UNROLL for (int row = 0; row < rows; row++) {
                tile.sums[row][column] = splat(0);
            }
        }
        for (int64_t step = 0; step < steps; step++) {
            quantized_step(kind, bits, has_offsets, rows, columns, &tile, a, block->a_stride, codes,
                           form, &table, step, span_of_lane, 4 * LANES);
        }
        if (rest > 0) {
            quantized_step(kind, bits, has_offsets, rows, columns, &tile, a, block->a_stride, codes,
                           form, &table, steps, last_span_of_lane, (rest * bits + 7) / 8);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            put_dots(block->sums + (top + row) * block->sums_stride + left, tile.sums[row],
                     mpsx_min(columns, block->columns - left), block->accumulates);
        }
    }
}

/* Defines a function for each kind, since one that held them all would compile slowly and badly. */
#define DEFINE_QUANTIZED_GEMV(name, kind, bits, has_offsets)                                       \
    static __attribute__((noinline)) void name(const mpsx_cpu_block *block,                        \
                                               const mpsx_cpu_codes *codes) {                      \
        int64_t top = 0;                                                                           \
        for (; top + 4 <= block->rows; top += 4) {                                                 \
            quantized_rows(kind, bits, has_offsets, 4, 2, block, codes, top);                      \
        }                                                                                          \
        if (block->rows - top == 3) {                                                              \
            quantized_rows(kind, bits, has_offsets, 3, 2, block, codes, top);                      \
        } else if (block->rows - top == 2) {                                                       \
            quantized_rows(kind, bits, has_offsets, 2, 2, block, codes, top);                      \
        } else if (block->rows - top == 1) {                                                       \
            quantized_rows(kind, bits, has_offsets, 1, 4, block, codes, top);                      \
        }                                                                                          \
    }

DEFINE_QUANTIZED_GEMV(table_gemv, EXACT_TABLE, 4, false)
DEFINE_QUANTIZED_GEMV(exact_nibble_gemv, EXACT, 4, codes->offsets != NULL)
DEFINE_QUANTIZED_GEMV(exact_byte_gemv, EXACT, 8, codes->offsets != NULL)
DEFINE_QUANTIZED_GEMV(rounded_nibble_gemv, ROUNDED, 4, false)
DEFINE_QUANTIZED_GEMV(rounded_offset_nibble_gemv, ROUNDED, 4, true)
DEFINE_QUANTIZED_GEMV(rounded_byte_gemv, ROUNDED, 8, codes->offsets != NULL)

static void exact_gemv(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes) {
    (codes->table       ? table_gemv
     : codes->bits == 4 ? exact_nibble_gemv
                        : exact_byte_gemv)(block, codes);
}

static void rounded_gemv(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes) {
    (codes->bits == 8 ? rounded_byte_gemv
     : codes->offsets ? rounded_offset_nibble_gemv
                      : rounded_nibble_gemv)(block, codes);
}
