/* All the outside headers that kernels use, which must come before a target is switched on. */
#include <math.h>

#include "core/dtype.h"
#include "core/system.h"
#include "cpu/isa.h"

/* A kernel is written once over constant arguments, and inlined to specialize it. */
#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)

/* Stops the compiler regrouping integer sums into trees that outgrow the registers. */
#if defined(__x86_64__)
#define KEEP_IN_ORDER(vector) __asm__("" : "+v"(vector))
#elif defined(__aarch64__)
#define KEEP_IN_ORDER(vector) __asm__("" : "+w"(vector))
#else
#define KEEP_IN_ORDER(vector) (void)(vector)
#endif

#ifdef __clang__
#define UNROLL PRAGMA(clang loop unroll(full))
#define BEGIN_TARGET(features)                                                                     \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
/* It warns of loops that it cannot unroll in the unspecialized body, which is never used. */
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLL PRAGMA(GCC unroll 16)
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
