/* A few rows against quantized columns. A step takes one vector of a column's bytes, so each lane
 * has a word of 8 or 4 neighbouring codes, which share a scale. */

#define QUANTIZED_ROWS 4
#define QUANTIZED_COLUMNS 4
#define PREFETCH_BYTES 2048

typedef enum { DEQUANTIZED, FACTORED, TABLE_LOOKUP, ROUNDED } quantized_kind;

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
    const float *scales[QUANTIZED_COLUMNS];
    floats sums[QUANTIZED_ROWS][QUANTIZED_COLUMNS];
} quantized_tile;

/* All that is the same for every step. */
typedef struct {
    bool has_offsets;
    int64_t a_stride, offsets_after_scales;
    int64_t prefetch_distance, prefetch_pace, prefetch_gap;
    code_form form;
    nibble_table table;
} quantized_setup;

typedef struct {
    const char *a;
    int64_t first_span;
    ints span_of_lane;
    words packed[QUANTIZED_COLUMNS];
} quantized_step;

INLINE floats scales_of(const quantized_tile *tile, const quantized_step *step, int column) {
    return spread(tile->scales[column] + step->first_span, step->span_of_lane);
}

INLINE floats offsets_of(const quantized_setup *setup, const quantized_tile *tile,
                         const quantized_step *step, int column) {
    return spread(tile->scales[column] + setup->offsets_after_scales + step->first_span,
                  step->span_of_lane);
}

INLINE void add_table_step(int rows, int columns, const quantized_setup *setup,
                           quantized_tile *tile, const quantized_step *step) {
    UNROLL for (int column = 0; column < columns; column++) {
        floats entries[8], scales = scales_of(tile, step, column);
        look_up_nibbles(entries, &setup->table, step->packed[column]);
        UNROLL for (int row = 0; row < rows; row++) {
            const floats *x = (const floats *)(step->a + row * setup->a_stride);
            floats even = entries[0] * x[0], odd = entries[1] * x[1];
            UNROLL for (int place = 2; place < 8; place += 2) {
                even = multiply_add(entries[place], x[place], even);
                odd = multiply_add(entries[place + 1], x[place + 1], odd);
            }
            tile->sums[row][column] = multiply_add(even + odd, scales, tile->sums[row][column]);
        }
    }
}

INLINE void add_dequantized_step(int bits, int columns, const quantized_setup *setup,
                                 quantized_tile *tile, const quantized_step *step) {
    UNROLL for (int column = 0; column < columns; column++) {
        floats scales = scales_of(tile, step, column);
        floats offsets =
            multiply_add(scales, splat(-setup->form.excess),
                         setup->has_offsets ? offsets_of(setup, tile, step, column) : splat(0));
        UNROLL for (int place = 0; place < 32 / bits; place++) {
            floats codes = to_floats(step->packed[column] >> place * bits & ((1u << bits) - 1));
            add_product(&tile->sums[0][column], multiply_add(codes, scales, offsets),
                        ((const floats *)step->a)[place]);
        }
    }
}

/* Adds scale * products + offset * sums. The two largely cancel, so they meet before the total. */
INLINE void add_scaled(const quantized_setup *setup, quantized_tile *tile,
                       const quantized_step *step, int row, int column, floats products,
                       floats sums) {
    floats *total = &tile->sums[row][column], scales = scales_of(tile, step, column);
    if (setup->has_offsets) {
        *total += multiply_add(products, scales, sums * offsets_of(setup, tile, step, column));
    } else {
        *total = multiply_add(products, scales, *total);
    }
}

INLINE void add_factored_step(int bits, int rows, int columns, const quantized_setup *setup,
                              quantized_tile *tile, quantized_step *step) {
    floats products[QUANTIZED_ROWS][QUANTIZED_COLUMNS];
    const floats *x[QUANTIZED_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        x[row] = (const floats *)(step->a + row * setup->a_stride);
        UNROLL for (int column = 0; column < columns; column++) {
            products[row][column] = x[row][32 / bits] * -setup->form.excess;
        }
    }
    UNROLL for (int place = 0; place < 32 / bits; place++) {
        floats codes[QUANTIZED_COLUMNS];
        UNROLL for (int column = 0; column < columns; column++) {
            step->packed[column] >>= place * bits == 16 ? 16 : 0;
            codes[column] =
                to_floats(step->packed[column] & ((1u << bits) - 1) << place * bits % 16);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            floats values = x[row][place];
            KEEP_IN_REGISTER(values);
            UNROLL for (int column = 0; column < columns; column++) {
                add_product(&products[row][column], codes[column], values);
            }
        }
    }
    UNROLL for (int column = 0; column < columns; column++) {
        UNROLL for (int row = 0; row < rows; row++) {
            add_scaled(setup, tile, step, row, column, products[row][column], x[row][32 / bits]);
        }
    }
}

INLINE void add_rounded_step(int bits, int rows, int columns, const quantized_setup *setup,
                             quantized_tile *tile, const quantized_step *step) {
    bool is_4bit = bits == 4;
    UNROLL for (int row = 0; row < rows; row++) {
        const rounded_eights *eights = (const rounded_eights *)(step->a + row * setup->a_stride);
        const rounded_fours *fours = (const rounded_fours *)eights;
        ints dots[QUANTIZED_COLUMNS];
        UNROLL for (int column = 0; column < columns; column++) {
            words packed = step->packed[column];
            if (is_4bit) {
                ints dot = add_nibble_products((ints){0}, packed & 0x0f0f0f0f, eights->bytes[0]);
                dot = add_nibble_products(dot, packed >> 4 & 0x0f0f0f0f, eights->bytes[1]);
                dots[column] = finish_nibble_products(dot);
            } else {
                dots[column] = add_byte_products((ints){0}, packed, fours->bytes[0]);
            }
        }
        floats sums = is_4bit ? eights->sums : fours->sums;
        UNROLL for (int column = 0; column < columns; column++) {
            floats products =
                multiply_add(to_floats((words)dots[column]),
                             is_4bit ? eights->scales : fours->scales, sums * -setup->form.excess);
            floats *total = &tile->sums[row][column];
            if (setup->has_offsets) {
                *total = multiply_add(sums, offsets_of(setup, tile, step, column), *total);
            }
            *total = multiply_add(products, scales_of(tile, step, column), *total);
        }
    }
}

INLINE int64_t arranged_step_size(quantized_kind kind, int bits) {
    if (kind == ROUNDED) {
        return bits == 4 ? sizeof(rounded_eights) : sizeof(rounded_fours);
    }
    return (32 / bits + (kind == FACTORED)) * (int64_t)sizeof(floats);
}

/* `count` is less than a vector's bytes only for the last step. */
INLINE void add_step(quantized_kind kind, int bits, int rows, int columns,
                     const quantized_setup *setup, quantized_tile *tile, quantized_step *step,
                     int64_t start, int64_t count) {
    const uint8_t *ahead = tile->bytes[0] + setup->prefetch_distance + start * setup->prefetch_pace;
    UNROLL for (int column = 0; column < columns; column++) {
        const uint8_t *bytes = tile->bytes[column] + start;
        step->packed[column] = count < 4 * LANES ? load_bytes(bytes, count) : (words)load(bytes);
        __builtin_prefetch(ahead + column * setup->prefetch_gap, 0, 3);
    }
    if (setup->form.flip != 0) {
        UNROLL for (int column = 0; column < columns; column++) {
            step->packed[column] ^= setup->form.flip;
            KEEP_IN_REGISTER(step->packed[column]);
        }
    }
    if (kind == ROUNDED) {
        add_rounded_step(bits, rows, columns, setup, tile, step);
    } else if (kind == FACTORED) {
        add_factored_step(bits, rows, columns, setup, tile, step);
    } else if (kind == TABLE_LOOKUP) {
        add_table_step(rows, columns, setup, tile, step);
    } else {
        add_dequantized_step(bits, columns, setup, tile, step);
    }
    step->a += arranged_step_size(kind, bits);
}

INLINE void prefetch_extras(const mpsx_cpu_codes *codes, int64_t left, int64_t columns) {
    for (int32_t index = 0; index < codes->upcoming_count; index++) {
        const mpsx_cpu_upcoming *extra = &codes->upcoming[index];
        const char *first = extra->address + left * extra->column_size;
        for (int64_t done = 0; done < columns * extra->column_size; done += 64) {
            __builtin_prefetch(first + done, 0, 2);
        }
    }
}

/* Those rows against every column, `columns` at a time. */
INLINE void quantized_rows(quantized_kind kind, int bits, bool has_offsets, int rows, int columns,
                           const mpsx_cpu_block *restrict block,
                           const mpsx_cpu_codes *restrict codes, int64_t top) {
    int64_t byte_count = mpsx_divide_up(block->depth * bits, 8);
    /* Memory answers fastest when asked in the order of its addresses. */
    bool is_one_run = codes->stride == byte_count;
    quantized_setup setup = {

        .has_offsets = has_offsets,
        .a_stride = block->a_stride,
        .prefetch_distance =
            mpsx_round_up(mpsx_divide_up(PREFETCH_BYTES, byte_count), columns) * codes->stride,
        .prefetch_pace = is_one_run ? columns : 1,
        .prefetch_gap = is_one_run ? 4 * LANES : codes->stride,
        .offsets_after_scales = has_offsets ? codes->offsets - codes->scales : 0,
        .form = form_of(codes, bits, kind == ROUNDED && bits == 8),
    };
    if (kind == TABLE_LOOKUP) {
        setup.table = make_nibble_table(codes->table);
    }

    int32_t rest = (int32_t)(block->depth % (32 / bits * LANES));
    int64_t whole_bytes = (block->depth - rest) * bits / 8;
    int32_t byte_shift = codes->span_shift - (bits == 4);
    ints first_code = lane_numbers() * (32 / bits), span_of_lane = first_code >> codes->span_shift;

    for (int64_t left = 0; left < block->columns; left += columns) {
        quantized_tile tile;
        UNROLL for (int column = 0; column < QUANTIZED_COLUMNS; column++) {
            /* Past the edge, the last column is done again. */
            int64_t index = mpsx_min(left + column, block->columns - 1);
            tile.bytes[column] = codes->bytes + index * codes->stride;
            tile.scales[column] = codes->scales + index * codes->span_stride;
            UNROLL for (int row = 0; row < rows; row++) {
                tile.sums[row][column] = splat(0);
            }
        }
        if (top == 0) {
            prefetch_extras(codes, left, columns);
        }
        quantized_step step = {.a = (const char *)block->a + top * block->a_stride,
                               .span_of_lane = span_of_lane};
        for (int64_t start = 0; start < whole_bytes; start += 4 * LANES) {
            step.first_span = start >> byte_shift;
            add_step(kind, bits, rows, columns, &setup, &tile, &step, start, 4 * LANES);
        }
        if (rest > 0) {
            step.first_span = whole_bytes >> byte_shift;
            /* Lanes past the end multiply by 0, but must not take a NaN from the next column. */
            step.span_of_lane &= first_code < rest;
            add_step(kind, bits, rows, columns, &setup, &tile, &step, whole_bytes,
                     byte_count - whole_bytes);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            put_dots(block->sums + (top + row) * block->sums_stride + left, tile.sums[row],
                     mpsx_min(columns, block->columns - left), block->accumulates);
        }
    }
}

INLINE void quantized_gemv(quantized_kind kind, int bits, bool has_offsets,
                           const mpsx_cpu_block *block, const mpsx_cpu_codes *codes) {
    /* Three rows have no tile, which saves code and costs little. */
    int64_t top = 0;
    for (; kind != DEQUANTIZED && top + 4 <= block->rows; top += 4) {
        quantized_rows(kind, bits, has_offsets, 4, 2, block, codes, top);
    }
    if (kind != DEQUANTIZED && top + 2 <= block->rows) {
        quantized_rows(kind, bits, has_offsets, 2, kind == ROUNDED ? 4 : 2, block, codes, top);
        top += 2;
    }
    for (; top < block->rows; top++) {
        quantized_rows(kind, bits, has_offsets, 1, kind == DEQUANTIZED ? 2 : 4, block, codes, top);
    }
}

/* A function for each kind, since one that held them all would compile slowly and badly. */
#define DEFINE_GEMV(name, kind, bits, has_offsets)                                                 \
    static __attribute__((noinline)) void name(const mpsx_cpu_block *block,                        \
                                               const mpsx_cpu_codes *codes) {                      \
        quantized_gemv(kind, bits, has_offsets, block, codes);                                     \
    }

DEFINE_GEMV(table_gemv, TABLE_LOOKUP, 4, false)
DEFINE_GEMV(nibble_gemv, DEQUANTIZED, 4, codes->offsets != NULL)
DEFINE_GEMV(byte_gemv, DEQUANTIZED, 8, codes->offsets != NULL)
DEFINE_GEMV(factored_nibble_gemv, FACTORED, 4, codes->offsets != NULL)
DEFINE_GEMV(factored_byte_gemv, FACTORED, 8, codes->offsets != NULL)
DEFINE_GEMV(rounded_nibble_gemv, ROUNDED, 4, codes->offsets != NULL)
DEFINE_GEMV(rounded_byte_gemv, ROUNDED, 8, codes->offsets != NULL)

static void dot_codes(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,
                      mpsx_cpu_arrangement arrangement) {
    bool is_4bit = codes->bits == 4;
    if (arrangement == MPSX_CPU_ROUNDED_WORDS) {
        (is_4bit ? rounded_nibble_gemv : rounded_byte_gemv)(block, codes);
    } else if (arrangement == MPSX_CPU_FACTORED_WORDS) {
        (is_4bit ? factored_nibble_gemv : factored_byte_gemv)(block, codes);
    } else {
        (codes->table ? table_gemv : is_4bit ? nibble_gemv : byte_gemv)(block, codes);
    }
}
