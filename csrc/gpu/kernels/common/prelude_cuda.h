/* What the portable kernels need of CUDA, under NVRTC and with no headers. prelude_metal.h says
 * what each name means. */
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;

/* Metal's address spaces. `constant` is only ever the argument struct. */
#define device
#define thread
#define threadgroup
#define constant const

/* CUDA's macro expands to the word `device`, which now means nothing. */
#undef __device__
#define FUNCTION __attribute__((__device__)) __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define INFINITY __int_as_float(0x7f800000)
#define HAS_MATRIX_UNITS (__CUDA_ARCH__ >= 800)
#define SHARED __shared__
#define LIKELY(condition) __builtin_expect(condition, 1)

#define READS(name, index) const uchar *name
#define WRITES(name, index) uchar *name
#define READS_OR_UPDATES(name, index) READS(name##_slot, index)
#define FIND_IN_PLACE(name, index) const uchar *name = name##_slot

/* A kernel may define this, to limit its registers so that so many groups run side by side. */
enum { RESIDENT_GROUPS = 0 };

#define KERNEL(name, threads, Arguments, ...)                                                      \
    extern "C" __global__ void __launch_bounds__(threads, RESIDENT_GROUPS)                         \
        name(const __grid_constant__ Arguments args, __VA_ARGS__)

/* Every kernel is safe for programmatic dependent launch: it lets the next one start at once, and
 * touches no memory until those before it are done. Launched plainly, these do nothing. */
FUNCTION void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FUNCTION void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Into the L2 cache, where an earlier kernel's writes still reach it. */
FUNCTION void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#define BEGIN_KERNEL_ALONE                                                                         \
    const uint member = threadIdx.x;                                                               \
    const long group = (long)blockIdx.y * gridDim.x + blockIdx.x

#define BEGIN_KERNEL_EARLY                                                                         \
    start_next_kernel();                                                                           \
    BEGIN_KERNEL_ALONE

#define BEGIN_KERNEL                                                                               \
    BEGIN_KERNEL_EARLY;                                                                            \
    follow_earlier_kernels()

FUNCTION void group_barrier() {
    __syncthreads();
}

FUNCTION uint swap_lanes(uint value, uint mask) {
    return __shfl_xor_sync(0xffffffffu, value, mask);
}

FUNCTION uint lanes_where(bool condition, int lane) {
    return __ballot_sync(0xffffffffu, condition);
}

FUNCTION int count_bits(uint bits) {
    return __popc(bits);
}

/* CUDA's own are for integers only. */
#define HAS_SIMD_REDUCTIONS 0

FUNCTION bool claim(uint *word) {
    return atomicExch(word, 1u) == 0;
}

FUNCTION long opaque(long value) {
    asm volatile("" : "+l"(value));
    return value;
}

FUNCTION uint multiply_high(uint a, uint b) {
    return __umulhi(a, b);
}

FUNCTION float float_from_bits(uint bits) {
    return __uint_as_float(bits);
}

FUNCTION uint float_to_bits(float value) {
    return __float_as_uint(value);
}

FUNCTION float float16_to_float(uint bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((ushort)bits));
    return value;
}

FUNCTION uint float_to_float16(float value) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION uint float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    ushort bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    uint bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
#endif
}

FUNCTION uint floats_to_float16(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    return float_to_float16(low) | float_to_float16(high) << 16;
#endif
}

FUNCTION uint floats_to_bfloat16(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    return float_to_bfloat16(low) | float_to_bfloat16(high) << 16;
#endif
}

FUNCTION float multiply_add(float a, float b, float c) {
    return fmaf(a, b, c);
}

FUNCTION float exponential(float x) {
    return expf(x);
}

FUNCTION float quick_exponential(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
    return power;
}

FUNCTION float quick_quotient(float a, float b) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    return a * inverse;
}

FUNCTION float square_root(float x) {
    return sqrtf(x);
}

FUNCTION float sine(float x) {
    return sinf(x);
}

FUNCTION float cosine(float x) {
    return cosf(x);
}

FUNCTION float power_of(float a, float b) {
    return powf(a, b);
}

FUNCTION float modulo(float a, float b) {
    return fmodf(a, b);
}

FUNCTION float lone_product(float a, float b) {
    return __fmul_rn(a, b);
}
