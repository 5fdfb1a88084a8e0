/* What the portable kernels need of Metal. No other kernel file names its library.
 * HAS_MATRIX_UNITS is defined before it, as 0 or 1. */
#include <metal_stdlib>

#define FUNCTION inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define NO_UNROLL _Pragma("clang loop unroll(disable)")
#define SHARED threadgroup
#define LIKELY(condition) (condition)

#define READS(name, index) const device uchar *name [[buffer(index)]]
#define WRITES(name, index) device uchar *name [[buffer(index)]]

/* Apple's compiler assumes that bytes written through one argument are not reached through another.
 * So a source that may be in place is declared with READS_OR_UPDATES, and FIND_IN_PLACE, after
 * BEGIN_KERNEL, makes its pointer: from `out_bytes` if it is in place. */
#define READS_OR_UPDATES(name, index) READS(name##_slot, index)
#define FIND_IN_PLACE(name, index)                                                                 \
    const device uchar *name = (launch.in_place >> index & 1) != 0 ? out_bytes : name##_slot

/* A kernel has `member`, the thread's number in its threadgroup. Launch starts as the launch_header
 * of metal/base/dispatch.m does. */
#define KERNEL(name, threads, Arguments, ...)                                                      \
    typedef Arguments KernelArguments;                                                             \
    struct Launch {                                                                                \
        long first_group;                                                                          \
        ulong in_place;                                                                            \
        KernelArguments arguments;                                                                 \
    };                                                                                             \
    [[max_total_threads_per_threadgroup(threads)]] kernel void name(                               \
        constant Launch &launch [[buffer(0)]], __VA_ARGS__,                                        \
        uint3 group_position [[threadgroup_position_in_grid]],                                     \
        uint3 group_counts [[threadgroups_per_grid]], uint member [[thread_index_in_threadgroup]])

/* Its first statement adds `args`, and `group`, the threadgroup's number. */
#define BEGIN_KERNEL                                                                               \
    constant KernelArguments &args = launch.arguments;                                             \
    const long group =                                                                             \
        launch.first_group + (long)group_position.y * group_counts.x + group_position.x

/* A kernel that begins so may overlap those before it, where the GPU allows. Each thread must call
 * follow_earlier_kernels before it touches a buffer, and at least one thread must call it. */
#define BEGIN_KERNEL_EARLY BEGIN_KERNEL

/* The same, but the next kernel does not start until this one calls start_next_kernel, or ends. */
#define BEGIN_KERNEL_ALONE BEGIN_KERNEL

FUNCTION void start_next_kernel() {}

FUNCTION void follow_earlier_kernels() {}

/* Only a hint, so it may come before follow_earlier_kernels. */
FUNCTION void prefetch(const device void *) {}

FUNCTION void group_barrier() {
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
}

/* The value in the lane whose number differs by `mask`. All 32 lanes must call it together,
 * with one mask. */
FUNCTION uint swap_lanes(uint value, uint mask) {
    return metal::simd_shuffle_xor(value, (ushort)mask);
}

/* A bit for each lane in which the condition holds. All 32 must call it together. */
FUNCTION uint lanes_where(bool condition, int lane) {
    uint bits = (uint)condition << lane;
    for (uint mask = 1; mask < 32; mask *= 2) {
        bits |= swap_lanes(bits, mask);
    }
    return bits;
}

FUNCTION int count_bits(uint bits) {
    return (int)metal::popcount(bits);
}

/* Over all 32 lanes, which must call these together. They are macros so that a GPU that lacks them
 * never meets their names. */
#define HAS_SIMD_REDUCTIONS HAS_MATRIX_UNITS
#define SUM_OF_LANES(value) metal::simd_sum(value)
#define LARGEST_OF_LANES(value) metal::simd_max(value)

/* Sets a word to 1, and says whether it was 0. */
FUNCTION bool claim(device uint *word) {
    return metal::atomic_exchange_explicit((device metal::atomic_uint *)word, 1u,
                                           metal::memory_order_relaxed) == 0;
}

/* Hides a value from the optimizer, where the language has a way. */
FUNCTION long opaque(long value) {
    return value;
}

FUNCTION uint multiply_high(uint a, uint b) {
    return metal::mulhi(a, b);
}

FUNCTION float float_from_bits(uint bits) {
    return as_type<float>(bits);
}

FUNCTION uint float_to_bits(float value) {
    return as_type<uint>(value);
}

/* Reads the low 16 bits. */
FUNCTION float float16_to_float(uint bits) {
    return (float)as_type<half>((ushort)bits);
}

FUNCTION uint float_to_float16(float value) {
    return as_type<ushort>((half)value);
}

FUNCTION uint float_to_bfloat16(float value) {
    uint bits = as_type<uint>(value);
    bool is_nan = (bits & 0x7fffffffu) > 0x7f800000u;
    return is_nan ? (bits >> 16) | 0x40u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}

/* Two at once, as they would lie in memory. */
FUNCTION uint floats_to_float16(float low, float high) {
    return float_to_float16(low) | float_to_float16(high) << 16;
}

FUNCTION uint floats_to_bfloat16(float low, float high) {
    return float_to_bfloat16(low) | float_to_bfloat16(high) << 16;
}

FUNCTION float multiply_add(float a, float b, float c) {
    return metal::fma(a, b, c);
}

FUNCTION float exponential(float x) {
    return metal::precise::exp(x);
}

/* These two may be some ulps off, and give 0 for a subnormal. The divisor is from 2^-126 to 2^126,
 * or else may act as 0 or as infinite. Metal's own fast forms promise nothing for infinities and
 * NaN, so they are not used. */
FUNCTION float quick_exponential(float x) {
    return exponential(x);
}

FUNCTION float quick_quotient(float a, float b) {
    return a / b;
}

FUNCTION float square_root(float x) {
    return metal::precise::sqrt(x);
}

FUNCTION float sine(float x) {
    return metal::precise::sin(x);
}

FUNCTION float cosine(float x) {
    return metal::precise::cos(x);
}

FUNCTION float power_of(float a, float b) {
    return metal::precise::pow(a, b);
}

FUNCTION float modulo(float a, float b) {
    return metal::fmod(a, b);
}

FUNCTION float lone_product(float a, float b) {
    return a * b;
}
