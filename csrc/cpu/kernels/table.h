/* Compiles every kernel over the vectors defined so far, into a table called TABLE. */

/* Each group uses those before it. */
#include "cpu/kernels/codes.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/dequantize.h"
#include "cpu/kernels/functions.h"
#include "cpu/kernels/gemm.h"

#include "cpu/kernels/activations.h"
#include "cpu/kernels/arrays/elementwise.h"
#include "cpu/kernels/arrays/folds.h"
#include "cpu/kernels/arrays/keys.h"
#include "cpu/kernels/arrays/planes.h"
#include "cpu/kernels/arrays/pools.h"
#include "cpu/kernels/arrays/searches.h"
#include "cpu/kernels/arrays/strips.h"
#include "cpu/kernels/gathered.h"
#include "cpu/kernels/gemv.h"
#include "cpu/kernels/quantized/rounded_row.h"
#include "cpu/kernels/rows.h"

#include "cpu/kernels/arrays/chains.h"
#include "cpu/kernels/arrays/looped_rows.h"
#include "cpu/kernels/arrays/sort.h"
#include "cpu/kernels/attention.h"
#include "cpu/kernels/quantized/band.h"
#include "cpu/kernels/quantized/gemm.h"
#include "cpu/kernels/quantized/gemv.h"
#include "cpu/kernels/small_gemv.h"
#ifdef HAS_UNSIGNED_PRODUCTS
#include "cpu/kernels/integer_gemm.h"
#endif
#include "cpu/kernels/quantized/swapped.h"

const mpsx_cpu_kernels TABLE = {
    .name = ISA_NAME,
    .lanes = LANES,
    .gemm_columns = GEMM_COLUMNS,
    .rounded_gemm_columns = ROUNDED_COLUMNS,
    .load_rows = load_rows,
    .load_columns = load_columns,
    .stream = stream,
    .move_plane = move_plane,
    .store_halves = store_halves,
    .load_nibbles = load_nibbles,
    .decode_groups = decode_groups,
    .decode_each = decode_each,
    .apply_affine = apply_affine,
    .small_product = small_product,
    .small_dots = small_dots,
    .small_combination = small_combination,
    .gemm = gemm,
    .streaming_gemm = streaming_gemm,
#ifdef HAS_UNSIGNED_PRODUCTS
    .sum_code_panel = sum_code_panel,
    .integer_gemm = integer_gemm,
#endif
    .dot_columns = dot_columns,
    .combine_rows = combine_rows,
    .scale_add = scale_add,
    .suits_digits = suits_digits,
    .arrange = arrange,
    .dot_codes = dot_codes,
    .combine_code_band = combine_code_band,
    .dequantize_panels = dequantize_panels,
    .round_blocks = round_blocks,
    .rounded_gemm = rounded_gemm,
    .deal_rows = deal_rows,
    .swapped_rounded_gemm = swapped_rounded_gemm,
    .function_loops = function_loops,
    .number_loops = number_loops,
    .conversion_loops = conversion_loops,
    .loop_over_rows = loop_over_rows,
    .folds = folds,
    .narrow_sums = narrow_sums,
    .sum_products = sum_products,
    .searches = searches,
    .find_truths = find_truths,
    .run_chain = run_chain,
    .sum_deviations = sum_deviations,
    .normalize = normalize,
    .greatest = greatest,
    .exponentiate = exponentiate,
    .sum_exponentials = sum_exponentials,
    .softmax_strip = softmax_strip,
    .normalize_strip = normalize_strip,
    .pool_pixels = pool_pixels,
    .find_angles = find_angles,
    .rotate = rotate,
    .load_gathered = load_gathered,
    .store_gathered = store_gathered,
    .multiply_gathered = multiply_gathered,
    .gathered_columns = GATHERED_VECTORS * LANES,
    .join_windows = join_windows,
    .make_keys = make_keys,
    .make_elements = make_elements,
    .attach_columns = attach_columns,
    .search_keys = search_keys,
    .sort_short_rows = sort_short_rows,
    .partition = partition,
    .find_extremes = find_extremes,
    .load_mask = load_mask,
    .count_leading = count_leading,
    .count_trailing = count_trailing,
    .adjust_scores = adjust_scores,
    .are_finite = are_finite,
    .attend_panel = attend_panel,
};
