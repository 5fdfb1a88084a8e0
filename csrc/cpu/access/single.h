/* An expression that is a single function or conversion needs no blocks. Its loop runs over the
 * arrays' rows where they lie. */
#pragma once

#include "core/ir/ops.h"
#include "cpu/base/context.h"
#include "cpu/isa/choice.h"

/* NULL if there is none. `takes_number` says that its second argument has one value throughout. */
static inline mpsx_cpu_loop *mpsx_cpu_function_loop(int32_t function, mpsx_dtype dtype,
                                                    bool takes_number) {
    mpsx_cpu_loop *loop = takes_number ? mpsx_cpu_isa.number_loops[function][dtype] : NULL;
    return loop != NULL ? loop : mpsx_cpu_isa.function_loops[function][dtype];
}

/* Returns false, having done nothing, if blocks suit the expression or its layout better. */
bool mpsx_cpu_try_single_loop(const mpsx_expression_command *command,
                              const mpsx_cpu_context *context);

/* The back end's run_tiny_map. */
bool mpsx_cpu_run_tiny_map(const mpsx_expression_command *command);
