/* The kernels for x86-64 with AVX-512 F, BW, DQ, VL and VNNI. */
#include "cpu/kernels/prelude.h"

#ifdef __x86_64__
#include <immintrin.h>

BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")

#define TABLE mpsx_cpu_avx512_kernels
#define ISA_NAME "avx512"

#include "cpu/isa/avx512.h"

#define HAS_UNSIGNED_PRODUCTS
/* In assembly, since around the intrinsic GCC copies each sum to another register and back. */
INLINE ints add_unsigned_products(ints sums, words unsigned_bytes, words signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}

INLINE ints add_nibble_products(ints sums, words nibbles, words bytes) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)nibbles, (__m512i)bytes);
}

INLINE ints finish_nibble_products(ints sums) {
    return sums;
}

INLINE ints add_byte_products(ints sums, words signed_codes, words bytes) {
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, _mm512_abs_epi8((__m512i)signed_codes),
                                     with_signs_of(signed_codes, bytes));
}

#include "cpu/kernels/table.h"

END_TARGET
#endif
