/* Facts about the elementwise functions and the reductions, from their tables. */
#pragma once

#include <math.h>

#include "core/base/dtype.h"
#include "core/base/reduction_table.h"

#define X(...) +1
enum {
    MPSX_FUNCTION_COUNT = 0 MPSX_ELEMENTWISE_TABLE(X),
    MPSX_REDUCTION_COUNT = 0 MPSX_REDUCTION_TABLE(X),
};
#undef X

enum { MPSX_MAX_ARITY = 3 };

typedef struct {
    const char *id, *name;
    int32_t arity;
    mpsx_function_kind kind;
} mpsx_function_facts;

typedef struct {
    const char *name;
    mpsx_elementwise join;
    float identity;
    mpsx_reduction_kind kind;
} mpsx_reduction_facts;

extern const mpsx_function_facts mpsx_functions[MPSX_FUNCTION_COUNT];
extern const mpsx_reduction_facts mpsx_reductions[MPSX_REDUCTION_COUNT];

/* As a constant of an expression is held: the bits of a float32, or a sign-extended integer. */
uint64_t mpsx_reduction_identity(mpsx_reduction reduction, mpsx_dtype dtype);
