/* Kernels whose defines are written as they are needed. For those of an expression, see
 * gpu/kernels/expressions/evaluate.h. */
#pragma once

#include "gpu/base/planner.h"
#include "gpu/kernels/expressions/arguments.h"

/* Finds or adds the kernel with other defines, which no other kernel has. `name` is a literal. */
mpsx_status mpsx_gpu_find_variant(mpsx_gpu_kernel_id kernel, const char *name, const char *defines,
                                  const mpsx_gpu_kernel **variant);

/* What a kernel is specialized for, beside the expression's nodes and the dtypes of its views. */
typedef struct {
    bool is_large, has_small_offsets, is_tiled, runs_across;
    int32_t run, in_flight, accesses[MOST_VIEWS];
    bool ranks_terms, seeks_least, gives_places; /* for argmax: see reduce.h */
} mpsx_gpu_specialization;

/* Finds or adds the variant of KERNEL_ELEMENTWISE or KERNEL_REDUCE. Its source holds only numbers
 * and the names in our own tables. */
mpsx_status mpsx_gpu_generate(mpsx_gpu_kernel_id kernel, const mpsx_expression_command *expression,
                              const ExpressionArguments *arguments,
                              const mpsx_gpu_specialization *specialization,
                              const mpsx_gpu_kernel **variant);
