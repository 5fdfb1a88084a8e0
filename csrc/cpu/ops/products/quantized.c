#include "cpu/ops/products/quantized.h"

#include <math.h>

#include "cpu/access/accumulator.h"
#include "cpu/access/codebook.h"

#define LONGEST_SPAN_SHIFT 16

_Static_assert(1 << LONGEST_SPAN_SHIFT == MPSX_CPU_QUANTIZED_DEPTH, "no block has a longer span");

static int32_t depth_axis(const mpsx_cpu_matrix *b) {
    return b->codes->rank - 2;
}

static int32_t shift_for(const mpsx_cpu_matrix *b, int64_t group_length) {
    if (group_length >= b->codes->shape[depth_axis(b)]) {
        return LONGEST_SPAN_SHIFT;
    }
    return __builtin_ctzll((uint64_t)group_length | MPSX_CPU_QUANTIZED_DEPTH);
}

int32_t mpsx_cpu_span_shift(const mpsx_cpu_matrix *b) {
    const mpsx_codebook *codebook = b->codebook;
    if (!codebook || codebook->vector_length > 1 || b->row_stride != 1) {
        return 0;
    }
    int32_t axis = depth_axis(b);
    if (codebook->scheme == MPSX_SCHEME_LUT &&
        (!mpsx_is_4bit(b->dtype) || mpsx_changes_along(&codebook->table, axis + 1))) {
        return 0;
    }
    if (!mpsx_cpu_lines_start_on_bytes(b->codes, axis)) {
        return 0;
    }
    int64_t group_length = mpsx_cpu_group_length(b->codes, codebook, axis);
    return group_length == 0 ? 0 : shift_for(b, group_length);
}

mpsx_cpu_codes mpsx_cpu_codes_at(const mpsx_cpu_matrix *b, int64_t depth, int64_t column) {
    int32_t bits = mpsx_bits(b->dtype);
    bool is_signed = mpsx_is_signed_integer(b->dtype);
    return (mpsx_cpu_codes){
        .bytes =
            (const uint8_t *)b->address + mpsx_cpu_matrix_row(b, depth, column).first * bits / 8,
        .stride = b->column_stride * bits / 8,
        .bits = bits,
        .is_signed = is_signed,
        .code_offset = b->codebook->code_offset,
        .span_shift = shift_for(b, mpsx_cpu_group_length(b->codes, b->codebook, depth_axis(b))),
    };
}

const float *mpsx_cpu_load_table(float *buffer, const mpsx_cpu_matrix *b) {
    if (b->codebook->scheme != MPSX_SCHEME_LUT) {
        return NULL;
    }
    int64_t position[MPSX_MAX_RANK];
    mpsx_cpu_matrix_position(b, 0, 0, position);
    mpsx_cpu_line entries = mpsx_cpu_entry_line(&b->codebook->table, position, 0);
    entries.stride = b->codebook->entry_stride;
    return mpsx_cpu_read_floats(&entries, 16, buffer);
}

typedef struct {
    const mpsx_cpu_matrix *b;
    mpsx_cpu_range depth, columns;
    int64_t span_count;
    mpsx_cpu_codes *codes;
    mpsx_cpu_span_layout layout;
    int64_t stride;
} span_block;

/* Where an extra's entries do not simply line up with the spans and columns. */
static void spread_extra(float *values, const mpsx_blocked_view *extra, const span_block *block) {
    int32_t axis = depth_axis(block->b);
    bool by_column = block->layout == MPSX_CPU_ROW_PER_COLUMN;
    int64_t span_stride = by_column ? 1 : block->stride;
    int64_t group_length = extra->block[axis], position[MPSX_MAX_RANK];
    int64_t skipped = block->depth.start % group_length;
    for (int64_t column = 0; column < block->columns.count; column++) {
        float entries[MPSX_CPU_QUANTIZED_DEPTH >> MPSX_CPU_SHORTEST_SPAN_SHIFT], *entry = entries;
        mpsx_cpu_matrix_position(block->b, block->depth.start, block->columns.start + column,
                                 position);
        mpsx_cpu_line line = mpsx_cpu_entry_line(extra, position, axis);
        bool changes = mpsx_changes_along(extra, axis);
        mpsx_cpu_load_floats(entries, &line,
                             changes ? mpsx_divide_up(skipped + block->depth.count, group_length)
                                     : 1);
        float *out = values + column * (by_column ? block->stride : 1);
        for (int64_t span = 0, used = skipped; span < block->span_count; span++) {
            out[span * span_stride] = *entry;
            used += INT64_C(1) << block->codes->span_shift;
            if (changes && used == group_length) {
                entry++;
                used = 0;
            }
        }
    }
}

/* Whether it has an entry for each span and column, or the same for all along either. */
static bool lines_up(const mpsx_blocked_view *extra, int32_t axis, int32_t span_shift) {
    int64_t span_length = INT64_C(1) << span_shift;
    return (!mpsx_changes_along(extra, axis) || extra->block[axis] == span_length) &&
           (!mpsx_changes_along(extra, axis + 1) || extra->block[axis + 1] == 1);
}

/* The entries of an extra that lines up, from there on, with a row for each span. */
static mpsx_cpu_matrix entries_at(const mpsx_blocked_view *extra, const mpsx_cpu_matrix *b,
                                  int64_t depth, int64_t column) {
    int32_t axis = depth_axis(b);
    int64_t position[MPSX_MAX_RANK];
    mpsx_cpu_matrix_position(b, depth, column, position);
    mpsx_cpu_line line = mpsx_cpu_entry_line(extra, position, axis);
    return (mpsx_cpu_matrix){
        .address = line.address,
        .first = line.first,
        .row_stride = line.stride,
        .column_stride = mpsx_changes_along(extra, axis + 1) ? extra->view.strides[axis + 1] : 0,
        .dtype = line.dtype,
    };
}

static void load_extra(float *values, const mpsx_blocked_view *extra, const span_block *block) {
    int32_t axis = depth_axis(block->b);
    if (!lines_up(extra, axis, block->codes->span_shift)) {
        spread_extra(values, extra, block);
        return;
    }
    mpsx_cpu_matrix entries = entries_at(extra, block->b, block->depth.start, block->columns.start);
    mpsx_cpu_line line = mpsx_cpu_matrix_row(&entries, 0, 0);
    mpsx_cpu_range spans = {0, block->span_count}, columns = {0, block->columns.count};
    if (block->depth.start == 0 && entries.row_stride == 1 && entries.column_stride > 0 &&
        entries.column_stride <= 2 * extra->view.shape[axis]) {
        int64_t column_size = entries.column_stride * mpsx_bits(line.dtype) / 8;
        const char *first = line.address + line.first * mpsx_bits(line.dtype) / 8;
        block->codes->upcoming[block->codes->upcoming_count++] =
            (mpsx_cpu_upcoming){first + columns.count * column_size, column_size};
    }
    if (block->layout == MPSX_CPU_ROW_PER_SPAN) {
        mpsx_cpu_load_block(values, block->stride, &entries, spans, columns);
    } else if (block->stride == spans.count && entries.column_stride == spans.count &&
               (entries.row_stride == 1 || spans.count == 1)) {
        line.stride = 1;
        mpsx_cpu_load_floats(values, &line, spans.count * columns.count);
    } else {
        entries = mpsx_cpu_transposed(entries);
        mpsx_cpu_load_block(values, block->stride, &entries, columns, spans);
    }
}

void mpsx_cpu_load_spans(mpsx_cpu_codes *codes, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                         mpsx_cpu_range columns, mpsx_cpu_span_layout layout, float *buffer) {
    const mpsx_codebook *codebook = b->codebook;
    int64_t span_count = ((depth.count - 1) >> codes->span_shift) + 1;
    bool by_column = layout == MPSX_CPU_ROW_PER_COLUMN;
    span_block block = {
        b, depth, columns, span_count, codes, layout, by_column ? span_count : columns.count};
    int64_t count = span_count * columns.count, size = mpsx_round_up(count, 16);
    float *scales = buffer, *offsets = buffer + size, *zeros = buffer + 2 * size;
    if (codebook->scale.view.memory) {
        load_extra(scales, &codebook->scale, &block);
    } else {
        for (int64_t index = 0; index < count; index++) {
            scales[index] = 1;
        }
    }
    bool has_minima = codebook->min_value.view.memory, has_zeros = codebook->zero_point.view.memory;
    if (has_minima) {
        load_extra(offsets, &codebook->min_value, &block);
    }
    if (has_zeros) {
        load_extra(zeros, &codebook->zero_point, &block);
        mpsx_cpu_combine(MPSX_MULTIPLY, MPSX_FLOAT32, zeros, zeros, scales, count);
        mpsx_cpu_isa.scale_add(offsets, -1, zeros, 1, has_minima ? offsets : NULL, count);
    }
    codes->scales = scales;
    codes->offsets = has_minima || has_zeros ? offsets : NULL;
    codes->span_dtype = MPSX_FLOAT32;
    codes->span_stride = block.stride;
}

int64_t mpsx_cpu_borrow_spans(mpsx_cpu_codes *codes, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                              mpsx_cpu_range columns) {
    const mpsx_blocked_view *scale = &b->codebook->scale, *minimum = &b->codebook->min_value;
    int32_t axis = depth_axis(b);
    if (!scale->view.memory || b->codebook->zero_point.view.memory ||
        !lines_up(scale, axis, codes->span_shift)) {
        return 0;
    }
    mpsx_cpu_matrix scales = entries_at(scale, b, depth.start, columns.start);
    if (scales.row_stride != 1 || scales.column_stride <= 0) {
        return 0;
    }
    codes->offsets = NULL;
    if (minimum->view.memory) {
        mpsx_cpu_matrix minima = entries_at(minimum, b, depth.start, columns.start);
        if (!lines_up(minimum, axis, codes->span_shift) || minima.dtype != scales.dtype ||
            minima.row_stride != 1 || minima.column_stride != scales.column_stride) {
            return 0;
        }
        codes->offsets = mpsx_cpu_matrix_address(&minima, 0, 0);
    }
    codes->scales = mpsx_cpu_matrix_address(&scales, 0, 0);
    codes->span_dtype = scales.dtype;
    codes->span_stride = scales.column_stride;
    /* A kernel reads whole vectors, which would overrun the extras of the last few columns. */
    int64_t safe =
        b->codes->shape[axis + 1] - mpsx_divide_up(mpsx_cpu_isa.lanes, codes->span_stride);
    return mpsx_max(mpsx_min(columns.count, safe - columns.start), 0);
}

void mpsx_cpu_load_activations(float *values, const mpsx_cpu_product *product, int64_t row,
                               mpsx_cpu_range depth) {
    mpsx_cpu_load_block(values, 0, &product->a, (mpsx_cpu_range){row, 1}, depth);
    memset(values + depth.count, 0,
           (size_t)(mpsx_cpu_padded_depth(depth.count) - depth.count) * sizeof(float));
}

static float dequantized_sum(const mpsx_cpu_product *product, int64_t row, int64_t column) {
    float activations[MPSX_CPU_CHUNK], weights[MPSX_CPU_CHUNK], sum = 0;
    for (int64_t done = 0; done < product->k && !isnan(sum); done += MPSX_CPU_CHUNK) {
        int64_t count = mpsx_min(MPSX_CPU_CHUNK, product->k - done);
        mpsx_cpu_load_matrix_line(activations, &product->a, row, done, true, count);
        mpsx_cpu_load_matrix_line(weights, &product->b, done, column, false, count);
        mpsx_cpu_isa.dot_columns(&(mpsx_cpu_block){
            .a = activations,
            .b = weights,
            .b_dtype = MPSX_FLOAT32,
            .sums = &sum,
            .rows = 1,
            .columns = 1,
            .depth = count,
            .accumulates = true,
        });
    }
    return sum;
}

void mpsx_cpu_redo_non_finite(float *sums, const mpsx_cpu_product *product, int64_t row,
                              mpsx_cpu_range columns) {
    float total;
    mpsx_cpu_isa.folds[MPSX_REDUCE_SUM][MPSX_FLOAT32].rows(
        &total, &(mpsx_cpu_terms){sums, MPSX_FLOAT32, 1, columns.count, 0});
    if (isfinite(total)) {
        return;
    }
    for (int64_t index = 0; index < columns.count; index++) {
        if (!isfinite(sums[index])) {
            sums[index] = dequantized_sum(product, row, columns.start + index);
        }
    }
}
