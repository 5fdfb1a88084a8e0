/* Vectors of LANES 32-bit elements, on which C's operators work, and what each instruction set must
 * provide for them. */

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

typedef float four_floats __attribute__((vector_size(16)));

INLINE floats splat(float value);
INLINE floats multiply_add(floats a, floats b, floats c);
INLINE float sum_lanes(floats values);
INLINE four_floats sum_each(floats a, floats b, floats c, floats d);
/* NaN where `b` is. Where only `a` is, it may give either. */
INLINE floats maximum(floats a, floats b);
INLINE void transpose(floats rows[LANES]);
/* Transposes each 4 by 4 square of lanes. */
INLINE void transpose_fours(floats rows[4]);

/* Fewer bytes than a vector has, followed by zeros. */
INLINE words load_bytes(const void *address, int64_t count);
/* One element into each lane, in order. */
INLINE words widen_halves(const void *address);
INLINE words widen_bytes(const void *address);
INLINE words widen_nibbles(const void *address);
INLINE void store_low_halves(void *address, words values);
INLINE floats load_float16(const void *address);
INLINE void store_float16(void *address, floats values);

/* table[index], from a table of 16. */
INLINE floats look_up(const float *table, words indices);

/* values[index] */
INLINE floats spread(floats values, ints indices);

/* The same table in the form that suits looking up all eight nibbles of each lane, low to high. */
typedef struct {
    floats parts[4];
} nibble_table;
INLINE nibble_table make_nibble_table(const float *table);
INLINE void look_up_nibbles(floats entries[8], const nibble_table *table, words packed);

/* Each adds to a lane the products of its four codes and four signed bytes, none of them -128.
 * Nibbles are unsigned, one to a byte. Their sums are in a private format, which holds up to eight
 * calls' worth, until finish_nibble_products. */
INLINE ints add_byte_products(ints sums, words signed_codes, words bytes);
INLINE ints add_nibble_products(ints sums, words nibbles, words bytes);
INLINE ints finish_nibble_products(ints sums);

INLINE floats load(const void *address) {
    floats values;
    memcpy(&values, address, sizeof values);
    return values;
}

INLINE void store(void *address, floats values) {
    memcpy(address, &values, sizeof values);
}

/* load_bytes, for where there are no masked loads. */
static __attribute__((noinline, unused)) words load_bytes_by_copy(const void *address,
                                                                  int64_t count) {
    words values = {0};
    memcpy(&values, address, (size_t)count);
    return values;
}

/* Given the choice of x86's three forms of the instruction, GCC spills sums from full tiles. */
INLINE void add_product(floats *sum, floats a, floats b) {
#if defined(__x86_64__) && LANES >= 8 && !defined(__clang__)
    floats result = *sum;
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "vm"(b));
    *sum = result;
#else
    *sum = multiply_add(a, b, *sum);
#endif
}

INLINE ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ints)load(numbers);
}

/* To an aligned address, bypassing the cache. Other processors decide that by themselves. */
INLINE void store_streaming(void *address, floats values) {
#if defined(__x86_64__) && LANES == 16
    _mm512_stream_ps(address, values);
#elif defined(__x86_64__) && LANES == 8
    _mm256_stream_ps(address, values);
#elif defined(__x86_64__)
    _mm_stream_ps(address, values);
#else
    store(address, values);
#endif
}

INLINE floats to_floats(words values) {
    return __builtin_convertvector((ints)values, floats);
}

/* `mask` comes from a comparison. */
INLINE floats choose(ints mask, floats if_true, floats if_false) {
    return (floats)((mask & (ints)if_true) | (~mask & (ints)if_false));
}

/* Bit i is lane i of a comparison. */
INLINE uint32_t lane_bits(ints mask) {
#if defined(__x86_64__) && LANES == 16
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(__x86_64__) && LANES == 8
    return (uint32_t)_mm256_movemask_ps((floats)mask);
#else
    return (uint32_t)sum_lanes(to_floats((words)(mask & 1 << lane_numbers())));
#endif
}

/* Up to a whole vector. The other lanes load as 0. */
INLINE floats load_some(const float *address, int64_t count) {
    return count >= LANES ? load(address) : (floats)load_bytes(address, count * 4);
}

/* Up to a whole vector, with `padding` in the other lanes. */
INLINE floats load_padded(const float *address, int64_t count, float padding) {
    floats values = load_some(address, count);
    return count >= LANES ? values
                          : choose(lane_numbers() < (int32_t)count, values, splat(padding));
}

INLINE void store_some(float *address, floats values, int64_t count) {
    if (count >= LANES) {
        store(address, values);
        return;
    }
    /* In pieces of fixed size, which need no call. */
    float lanes[LANES];
    store(lanes, values);
    int done = 0;
    UNROLL for (int piece = LANES / 2; piece > 0; piece /= 2) {
        if (count & piece) {
            memcpy(address + done, lanes + done, (size_t)piece * sizeof(float));
            done += piece;
        }
    }
}

INLINE int64_t float_size(mpsx_dtype dtype) {
    return dtype == MPSX_FLOAT32 ? 4 : 2;
}

/* Up to a whole vector of any float dtype, from element `index`. */
INLINE floats load_as_floats(const void *base, int64_t index, mpsx_dtype dtype, int64_t count) {
    const void *address = (const char *)base + index * float_size(dtype);
    if (dtype == MPSX_FLOAT32) {
        return load_some(address, count);
    }
    words padded;
    if (count < LANES) {
        padded = load_bytes(address, count * 2);
        address = &padded;
    }
    return dtype == MPSX_FLOAT16 ? load_float16(address) : (floats)(widen_halves(address) << 16);
}

/* Runs the statement with `index` at each vector of `count` elements and `some` of them there. */
#define FOR_VECTORS(index, some, count, ...)                                                       \
    do {                                                                                           \
        int64_t index = 0;                                                                         \
        for (; index + LANES <= (count); index += LANES) {                                         \
            const int64_t some = LANES;                                                            \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (index < (count)) {                                                                     \
            const int64_t some = ((count) - index) % LANES;                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* Calls an inline function with the dtype as a constant first argument. */
#define WITH_FLOAT_DTYPE(dtype, function, ...)                                                     \
    ((dtype) == MPSX_FLOAT32   ? function(MPSX_FLOAT32, __VA_ARGS__)                               \
     : (dtype) == MPSX_FLOAT16 ? function(MPSX_FLOAT16, __VA_ARGS__)                               \
                               : function(MPSX_BFLOAT16, __VA_ARGS__))
