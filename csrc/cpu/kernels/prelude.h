/* All the outside headers that kernels use, which must come before a target is switched on. */
#include <math.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "core/base/functions.h"
#include "core/base/system.h"
#include "cpu/kernels/interface.h"

#define PRAGMA(text) _Pragma(#text)

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(__OPTIMIZE__)
#define IS_DEBUG_BUILD
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) ||                         \
    __has_feature(undefined_behavior_sanitizer)
#define IS_DEBUG_BUILD
#endif
#endif

/* A kernel is written once over constant arguments, and is inlined and unrolled to specialize it.
 * An unrolled loop's bound must be such an argument, not a field. With a sanitizer's checks in
 * every copy, that would take minutes to compile. */
#ifdef IS_DEBUG_BUILD
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL PRAGMA(clang loop unroll(full))
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL PRAGMA(GCC unroll 16)
#endif

/* Before a loop whose turns touch no element that another turn writes. */
#if defined(IS_DEBUG_BUILD)
#define INDEPENDENT
#elif defined(__clang__)
#define INDEPENDENT PRAGMA(clang loop vectorize(assume_safety))
#else
#define INDEPENDENT PRAGMA(GCC ivdep)
#endif

/* Stops the compiler regrouping work into trees that outgrow the registers, or loading twice. */
#if defined(__x86_64__)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#elif defined(__aarch64__)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+w"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)(vector)
#endif

/* Keeps the compiler from giving each address that is derived from it a counter of its own. */
#define KEEP_ADDRESS(pointer) __asm__("" : "+r"(pointer))

#ifdef __clang__
#define BEGIN_TARGET(features)                                                                     \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
/* It warns of loops that it cannot unroll in the unspecialized body, which is never used. */
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif
