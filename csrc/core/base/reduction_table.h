/* Every reduction. The checks, the CPU's loops, the GPU's source and the classes of mpsx.nn all
 * expand from this. */
#pragma once

/* X(ID, class, identity, may be empty, expression, docstring), in the order of mpsx.h's enum.
 *
 * The expression joins two partial results, `a` and `b`, in any order. It may use what the formulas
 * of elementwise_table.h do. Joining the identity changes nothing. It is also the result over no
 * elements, where that is allowed. */
/* clang-format off */
#define MPSX_REDUCTION_TABLE(X) \
    X(SUM, "Sum", 0.0f, true, a + b, "The sum of floats over some axes.") \
    X(MAX, "Max", -INFINITY, false, choose((a > b) | (a != a), a, b), \
      "The greatest of floats over some axes. A NaN among them gives NaN.")
/* clang-format on */
