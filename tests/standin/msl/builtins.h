// What the Metal Shading Language has with no #include.
#pragma once

#include "shader_abi.h"

#define __METAL_VERSION__ 310
#define __METAL__ 1

typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t, uintptr_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t;
typedef _Float16 half;
typedef __bf16 bfloat;

namespace metal {
template <class T, int N> using vec = T __attribute__((ext_vector_type(N)));
}

namespace standin {

template <class V, class T> void append(V &vector, int &filled, T value) {
    vector[filled++] = value;
}

template <class V, class T, int N> void append(V &vector, int &filled, metal::vec<T, N> values) {
    for (int i = 0; i < N; i++) {
        vector[filled++] = values[i];
    }
}

// Clang's vectors have no constructors, so a call of a vector type's name is rewritten to this.
template <class V, class... Parts> V construct(Parts... parts) {
    V vector = {};
    int filled = 0;
    (append(vector, filled, parts), ...);
    return filled == 1 ? V(vector[0]) : vector;
}

} // namespace standin

#define STANDIN_VECTORS(T)                                                                         \
    typedef metal::vec<T, 2> T##2;                                                                 \
    typedef metal::vec<T, 3> T##3;                                                                 \
    typedef metal::vec<T, 4> T##4;                                                                 \
    typedef T##2 packed_##T##2 __attribute__((aligned(sizeof(T))));                                \
    typedef T##4 packed_##T##4 __attribute__((aligned(sizeof(T))));
STANDIN_VECTORS(char)
STANDIN_VECTORS(uchar)
STANDIN_VECTORS(short)
STANDIN_VECTORS(ushort)
STANDIN_VECTORS(int)
STANDIN_VECTORS(uint)
STANDIN_VECTORS(long)
STANDIN_VECTORS(ulong)
STANDIN_VECTORS(half)
STANDIN_VECTORS(bfloat)
STANDIN_VECTORS(float)

template <class To, class From> To as_type(From value) {
    return __builtin_bit_cast(To, value);
}

#pragma GCC poison double
