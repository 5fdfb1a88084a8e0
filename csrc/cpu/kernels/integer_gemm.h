/* Products of 8-bit codes with 8-bit codes, summed exactly as integers. It needs an instruction
 * that multiplies unsigned bytes by signed ones. */

/* `b_is_signed` is of the second operand, and the first is of the other kind. */
INLINE ints add_mixed_products(bool b_is_signed, ints sums, words a, words b) {
    return b_is_signed ? add_unsigned_products(sums, a, b) : add_unsigned_products(sums, b, a);
}

INLINE words byte_ones(void) {
    return (words){0} + 0x01010101;
}

static void sum_code_panel(int32_t *sums, uint32_t *panel, int64_t steps, bool flips,
                           bool is_signed) {
    for (int vector = 0; vector < GEMM_VECTORS; vector++) {
        ints total = {0};
        for (int64_t step = 0; step < steps; step++) {
            uint32_t *address = panel + step * GEMM_COLUMNS + vector * LANES;
            words codes = (words)load(address) ^ (flips ? 0x80808080 : 0);
            store(address, (floats)codes);
            total = add_mixed_products(is_signed, total, byte_ones(), codes);
        }
        store(sums + vector * LANES, (floats)total);
    }
}

INLINE int32_t sum_codes(bool is_signed, const uint8_t *codes, int64_t count, int64_t ahead) {
    ints total = {0};
    int64_t done = 0;
    for (; done + 4 * LANES <= count; done += 4 * LANES) {
        __builtin_prefetch(codes + done + ahead, 0, 2);
        total = add_mixed_products(is_signed, total, byte_ones(), (words)load(codes + done));
    }
    if (done < count) {
        total = add_mixed_products(is_signed, total, byte_ones(),
                                   load_bytes(codes + done, count - done));
    }
    return (int32_t)sum_lanes(to_floats((words)total)); /* which is below 2^24 */
}

/* Past the edge, the last row is done again. */
INLINE void integer_tile(bool is_signed, int vectors, const mpsx_cpu_block *block,
                         const mpsx_cpu_code_terms terms[2], const int32_t totals[GEMM_ROWS],
                         int64_t top, int64_t left) {
    const uint8_t *a[GEMM_ROWS], *b = (const uint8_t *)block->b + left * block->depth;
    ints tile[GEMM_ROWS][GEMM_VECTORS];
    UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
        a[row] = (const uint8_t *)block->a + mpsx_min(top + row, block->rows - 1) * block->a_stride;
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            tile[row][vector] = (ints){0};
        }
    }
    for (int64_t k = 0; k < block->depth; k += 4) {
        words right[GEMM_VECTORS];
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            right[vector] = (words)load(b + k * GEMM_COLUMNS + vector * sizeof(words));
        }
        UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
            uint32_t codes;
            memcpy(&codes, a[row] + k, sizeof codes);
            UNROLL for (int vector = 0; vector < vectors; vector++) {
                tile[row][vector] = add_mixed_products(is_signed, tile[row][vector], right[vector],
                                                       (words){0} + codes);
            }
        }
    }
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        int64_t column = left + vector * LANES;
        words zeros = (words)load(terms[1].zeros + column);
        words centered = (words)load(terms[1].sums + column) - zeros * (uint32_t)block->depth;
        floats scales = load(terms[1].scales + column);
        UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
            if (top + row < block->rows) {
                words sums = (words)tile[row][vector] - zeros * (uint32_t)totals[row] -
                             centered * (uint32_t)terms[0].zeros[top + row];
                store(block->sums + (top + row) * block->sums_stride + column,
                      to_floats(sums) * terms[0].scales[top + row] * scales);
            }
        }
    }
}

INLINE void integer_gemm_of(bool is_signed, const mpsx_cpu_block *restrict block,
                            const mpsx_cpu_code_terms terms[2]) {
    for (int64_t top = 0; top < block->rows; top += GEMM_ROWS) {
        int32_t totals[GEMM_ROWS];
        for (int64_t row = 0; row < mpsx_min(GEMM_ROWS, block->rows - top); row++) {
            totals[row] =
                sum_codes(is_signed, (const uint8_t *)block->a + (top + row) * block->a_stride,
                          block->depth, GEMM_ROWS * block->a_stride);
        }
        for (int64_t left = 0; left < block->columns; left += GEMM_COLUMNS) {
            if (2 * (block->columns - left) <= GEMM_COLUMNS) {
                integer_tile(is_signed, GEMM_VECTORS / 2, block, terms, totals, top, left);
            } else {
                integer_tile(is_signed, GEMM_VECTORS, block, terms, totals, top, left);
            }
        }
    }
}

static void integer_gemm(const mpsx_cpu_block *block, const mpsx_cpu_code_terms terms[2]) {
    if (block->b_dtype == MPSX_UINT8) {
        integer_gemm_of(true, block, terms);
    } else {
        integer_gemm_of(false, block, terms);
    }
}
