/* Products of a few rows with codes in contiguous rows, as those of a (K, N) weight are, without
 * decoding them first. */
#pragma once

#include "cpu/ops/products/product.h"

/* Whether `b` is such codes, and the rows of `left` may meet them undecoded. */
bool mpsx_cpu_suits_bands(const mpsx_cpu_matrix *b, const mpsx_cpu_block *left);

/* How many of the first columns mpsx_cpu_combine_bands can then take. */
int64_t mpsx_cpu_count_band_columns(mpsx_cpu_range columns);

/* Writes the sums for such columns. `block` gives the left operand and where the sums go. */
void mpsx_cpu_combine_bands(mpsx_cpu_block block, const mpsx_cpu_matrix *b, mpsx_cpu_range depth,
                            mpsx_cpu_range columns);
