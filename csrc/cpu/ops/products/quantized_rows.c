#include "cpu/ops/products/quantized_rows.h"

#include "cpu/access/band.h"

/* Each row converts the codes again, so more rows are better off sharing decoded ones. */
#define MOST_ROWS 16
#define SHORTEST_BAND 8
#define TALLEST_BAND 64

bool mpsx_cpu_suits_bands(const mpsx_cpu_matrix *b, const mpsx_cpu_block *left) {
    if (!b->codebook || left->rows > MOST_ROWS ||
        mpsx_cpu_band_height(b->codes, b->codebook) < SHORTEST_BAND) {
        return false;
    }
    /* As with digits, a sum's error follows its largest activation, even if that has no weight. */
    for (int64_t row = 0; row < left->rows; row++) {
        if (!mpsx_cpu_isa.suits_digits((const float *)left->a + row * left->a_stride,
                                       left->depth)) {
            return false;
        }
    }
    return true;
}

int64_t mpsx_cpu_count_band_columns(mpsx_cpu_range columns) {
    return columns.start % 2 == 0
               ? columns.count & -(MPSX_CPU_CODE_BAND_VECTORS * mpsx_cpu_isa.lanes)
               : 0;
}

static const uint8_t *codes_at(const mpsx_cpu_matrix *b, int64_t row, int64_t column) {
    int64_t first = mpsx_cpu_matrix_row(b, row, column).first;
    return (const uint8_t *)b->address + first * mpsx_bits(b->dtype) / 8;
}

/* What lies one band further down. Where whole rows are read, its codes are one run of memory. */
static mpsx_cpu_next_band next_band(const mpsx_cpu_matrix *b, mpsx_cpu_range band,
                                    mpsx_cpu_range columns, int64_t done) {
    mpsx_cpu_next_band next = {.is_one_run = b->row_stride == columns.count};
    next.codes = codes_at(b, band.start + band.count,
                          columns.start + (next.is_one_run ? done * band.count : done));
    int64_t position[MPSX_MAX_RANK];
    mpsx_cpu_matrix_position(b, band.start + band.count, columns.start + done, position);
    const mpsx_blocked_view *extras[] = {&b->codebook->scale, &b->codebook->zero_point,
                                         &b->codebook->min_value};
    for (size_t index = 0; index < MPSX_COUNT_OF(extras); index++) {
        if (extras[index]->view.memory && !mpsx_is_4bit(extras[index]->view.dtype)) {
            mpsx_cpu_line line = mpsx_cpu_entry_line(extras[index], position, b->codes->rank - 1);
            next.extras[next.extra_count] =
                (mpsx_cpu_upcoming){mpsx_cpu_line_address(&line), mpsx_item_size(line.dtype)};
            next.extra_count += line.stride == 1;
        }
    }
    return next;
}

static void combine_band(const mpsx_cpu_block *whole, const mpsx_cpu_matrix *b, mpsx_cpu_range band,
                         mpsx_cpu_range columns) {
    int64_t position[MPSX_MAX_RANK];
    mpsx_cpu_matrix_position(b, band.start, columns.start, position);
    for (int64_t done = 0; done < columns.count; done += MPSX_CPU_BAND_COLUMNS) {
        _Alignas(64) float buffers[3][MPSX_CPU_BAND_COLUMNS];
        mpsx_cpu_block block = {
            .b = codes_at(b, band.start, columns.start + done),
            .b_stride = b->row_stride,
            .columns = mpsx_min(MPSX_CPU_BAND_COLUMNS, columns.count - done),
            .depth = band.count,
            .accumulates = whole->accumulates,
        };
        mpsx_cpu_groups each =
            mpsx_cpu_band_extras(b->codes, b->codebook, position, done, block.columns, buffers);
        mpsx_cpu_next_band next = next_band(b, band, columns, done);
        for (int64_t row = 0; row < whole->rows; row++) {
            block.a = (const float *)whole->a + row * whole->a_stride;
            block.sums = whole->sums + row * whole->sums_stride + done;
            mpsx_cpu_isa.combine_code_band(&block, &each, &next);
        }
    }
}

void mpsx_cpu_combine_bands(mpsx_cpu_block block, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                            mpsx_cpu_range columns) {
    int64_t height = mpsx_cpu_band_height(b->codes, b->codebook);
    for (int64_t done = 0; done < depth.count;) {
        int64_t left_in_group = height - (depth.start + done) % height;
        mpsx_cpu_range band = mpsx_cpu_part_of(depth, done, mpsx_min(left_in_group, TALLEST_BAND));
        block.accumulates = done > 0;
        combine_band(&block, b, band, columns);
        block.a = (const float *)block.a + band.count;
        done += band.count;
    }
}
