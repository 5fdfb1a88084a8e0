#include "cpu/access/band.h"

#include "cpu/isa/choice.h"

int64_t mpsx_cpu_band_height(const mpsx_view *codes, const mpsx_codebook *codebook) {
    int32_t last = codes->rank - 1;
    if (last == 0 || codebook->scheme != MPSX_SCHEME_AFFINE || codes->strides[last] != 1 ||
        !mpsx_cpu_lines_start_on_bytes(codes, last) ||
        mpsx_cpu_group_length(codes, codebook, last) != 1) {
        return 0;
    }
    return mpsx_cpu_group_length(codes, codebook, last - 1);
}

static const float *read_entries(const mpsx_blocked_view *extra, const int64_t *position,
                                 int64_t done, int64_t count, float *buffer) {
    if (!extra->view.memory) {
        return NULL;
    }
    mpsx_cpu_line line = mpsx_cpu_entry_line(extra, position, extra->view.rank - 1);
    line = mpsx_cpu_line_from(line, done);
    return mpsx_cpu_read_floats(&line, count, buffer);
}

mpsx_cpu_groups mpsx_cpu_band_extras(const mpsx_view *codes, const mpsx_codebook *codebook,
                                     const int64_t *position, int64_t done, int64_t count,
                                     float buffers[3][MPSX_CPU_BAND_COLUMNS]) {
    return (mpsx_cpu_groups){
        .bits = mpsx_bits(codes->dtype),
        .is_signed = mpsx_is_signed_integer(codes->dtype),
        .code_offset = (float)codebook->code_offset,
        .length = 1,
        .scales = read_entries(&codebook->scale, position, done, count, buffers[0]),
        .zeros = read_entries(&codebook->zero_point, position, done, count, buffers[1]),
        .minima = read_entries(&codebook->min_value, position, done, count, buffers[2]),
    };
}

void mpsx_cpu_decode_band(const mpsx_cpu_line *out, int64_t out_stride, const mpsx_view *codes,
                          const mpsx_codebook *codebook, const int64_t *position, int64_t rows,
                          int64_t columns) {
    int32_t bits = mpsx_bits(codes->dtype);
    int64_t first_code = 0, row_stride = codes->strides[codes->rank - 2];
    for (int32_t axis = 0; axis < codes->rank; axis++) {
        first_code += position[axis] * codes->strides[axis];
    }
    bool is_direct = out->dtype == MPSX_FLOAT32;
    for (int64_t done = 0; done < columns; done += MPSX_CPU_BAND_COLUMNS) {
        _Alignas(64) float buffers[4][MPSX_CPU_BAND_COLUMNS];
        int64_t length = mpsx_min(MPSX_CPU_BAND_COLUMNS, columns - done);
        mpsx_cpu_groups each =
            mpsx_cpu_band_extras(codes, codebook, position, done, length, buffers);
        each.bypasses_cache = is_direct && out->bypasses_cache;
        mpsx_cpu_line line = mpsx_cpu_line_from(*out, done);
        for (int64_t row = 0; row < rows; row++, line.first += out_stride) {
            const uint8_t *bytes = (const uint8_t *)mpsx_view_address(codes) +
                                   (first_code + row * row_stride + done) * bits / 8;
            mpsx_cpu_isa.decode_each(is_direct ? (float *)mpsx_cpu_line_address(&line) : buffers[3],
                                     bytes, &each, length);
            if (!is_direct) {
                mpsx_cpu_store_floats(&line, buffers[3], length);
            }
        }
    }
}
