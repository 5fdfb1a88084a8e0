/* Kernels whose source is generated for one expression: see gpu/kernels/expressions/evaluate.h. */
#pragma once

#include "gpu/base/planner.h"
#include "gpu/kernels/expressions/arguments.h"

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
