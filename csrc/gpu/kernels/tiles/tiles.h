/* The tile layer: products of 16 by 16 tiles on the matrix units, with sums in float32.
 *
 * All 32 lanes of a SIMD group hold a tile between them, and must call these functions together.
 * The includer defines TILE_DTYPE, the dtype of the elements that it stages in threadgroup memory.
 * It may define MAY_LOSE_INFINITIES, if NaN will do for them.
 *
 * Each language's prelude provides:
 *
 *   HAS_TENSOR_CORES         whether its matrix units are many times faster than its others
 *   tile_row, tile_column    where a lane's first element lies
 *   FAR_NEIGHBOUR            the four lanes that share rows differ in bit 0 and in this bit
 *   Factor                   an operand of a product
 *   as_left, pairs_as_left   make the first operand from a fragment, or from its raw pairs
 *   load_right<ALONG_DEPTH>  loads the second from a stage, whose rows may run along the depth
 *   multiply_tiles           sums += left @ right
 *   start_copy               starts to stage 16 bytes, or zeros
 *   close_copies             ends a batch of such copies
 *   await_copies<LATER>      waits for all of the thread's batches but the last LATER
 *   uniform                  tells the compiler that all lanes have one value
 *   union_of_lanes           the bits that are set in any lane
 *   maximum, power_of_two    a maximum that may drop a NaN, and exp2
 */
#include "gpu/kernels/tiles/fragment.h"

#ifdef __CUDA_ARCH__
#include "gpu/kernels/tiles/prelude_cuda.h"
#else
#include "gpu/kernels/tiles/prelude_metal.h"
#endif

/* Over the four lanes that share a row. */
FUNCTION float row_maximum(float value) {
    value = maximum(value, swap_floats(value, 1));
    return maximum(value, swap_floats(value, FAR_NEIGHBOUR));
}

FUNCTION float row_sum(float value) {
    value += swap_floats(value, 1);
    return value + swap_floats(value, FAR_NEIGHBOUR);
}

/* The lane has a pair of columns on each side of a tile. This trades one with its neighbour, so
 * that it has the four from run_column on: `first` and then `second`. */
FUNCTION void join_pairs(thread uint &first, thread uint &second, int lane) {
    bool is_odd = lane % 2 != 0;
    uint received = swap_lanes(is_odd ? first : second, 1);
    first = is_odd ? received : first;
    second = is_odd ? second : received;
}

FUNCTION int run_column(int lane) {
    return lane % 2 * 8 + tile_column(lane & ~1);
}
