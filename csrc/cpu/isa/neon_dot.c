/* The kernels for arm64 with the dot product instructions. */
#include "cpu/kernels/prelude.h"

#ifdef __aarch64__
#include <arm_neon.h>

#ifdef __clang__
BEGIN_TARGET("dotprod")
#else
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif

#define TABLE mpsx_cpu_neon_dot_kernels

#include "cpu/isa/neon.h"

INLINE ints add_byte_products(ints sums, words signed_codes, words bytes) {
    return vdotq_s32(sums, (int8x16_t)signed_codes, (int8x16_t)bytes);
}

#include "cpu/kernels/table.h"

END_TARGET
#endif
