/* Decodes codes whose groups run down the columns. A band is rows that share one row of extras. */
#pragma once

#include "cpu/access/codebook.h"
#include "cpu/kernels/interface.h"

#define MPSX_CPU_BAND_COLUMNS 1024

/* The rows in each group, or 0 if the codes and extras do not lie that way. */
int64_t mpsx_cpu_band_height(const mpsx_view *codes, const mpsx_codebook *codebook);

/* The extras of `count` columns, which start `done` after `position`. They may be in `buffers`. */
mpsx_cpu_groups mpsx_cpu_band_extras(const mpsx_view *codes, const mpsx_codebook *codebook,
                                     const int64_t *position, int64_t done, int64_t count,
                                     float buffers[3][MPSX_CPU_BAND_COLUMNS]);

/* Dequantizes rows of one group, from a position that starts a byte. `out` is the first, and is
 * contiguous; the others are `out_stride` apart. */
void mpsx_cpu_decode_band(const mpsx_cpu_line *out, int64_t out_stride, const mpsx_view *codes,
                          const mpsx_codebook *codebook, const int64_t *position, int64_t rows,
                          int64_t columns);
