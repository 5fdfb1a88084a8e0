/* The kernels for any arm64 processor. */
#include "cpu/kernels/prelude.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define TABLE mpsx_cpu_neon_kernels

#include "cpu/isa/neon.h"

INLINE ints add_byte_products(ints sums, words signed_codes, words bytes) {
    int8x16_t a = (int8x16_t)signed_codes, b = (int8x16_t)bytes;
    return vpadalq_s16(sums,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}

#include "cpu/kernels/table.h"
#endif
