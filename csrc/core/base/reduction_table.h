/* Every reduction. The checks, the CPU's loops, the GPU's source and Python's names all expand from
 * this. */
#pragma once

#include "core/base/elementwise_table.h"

/* X(ID, name, exposure, join, identity, gives, docstring), in the order of mpsx.h's enum.
 *
 * `exposure` is as in elementwise_table.h, and `join` is the function there that joins two partial
 * results, in any order. Joining the identity changes nothing; an infinite one stands for the end
 * of an integer's range, and means that there must be an element. */
/* clang-format off */
#define MPSX_REDUCTION_TABLE(X) \
    X(SUM, "Sum", CLASS, ADD, 0.0f, TOTAL, "The sum over some axes.") \
    X(MAX, "Max", BOTH, MAXIMUM, -INFINITY, ELEMENT, \
      "The greatest element over some axes, or NaN if there is one.") \
    X(MIN, "Min", BOTH, MINIMUM, INFINITY, ELEMENT, \
      "The least element over some axes, or NaN if there is one.") \
    X(PROD, "Prod", NEITHER, MULTIPLY, 1.0f, TOTAL, "") \
    X(MEAN, "Mean", BOTH, ADD, 0.0f, AVERAGE, "The mean over some axes.") \
    X(ALL, "All", FUNCTION, MINIMUM, 1.0f, TRUTH, "Whether every element over some axes is nonzero.") \
    X(ANY, "Any", FUNCTION, MAXIMUM, 0.0f, TRUTH, "Whether any element over some axes is nonzero.")
/* clang-format on */

typedef enum {
    MPSX_GIVES_ELEMENT, /* the source's dtype */
    MPSX_GIVES_TOTAL,   /* the same for floats, and otherwise 64-bit integers */
    MPSX_GIVES_AVERAGE, /* the same for floats, and otherwise float32; divided by the count */
    MPSX_GIVES_TRUTH,   /* bool */
} mpsx_reduction_kind;
