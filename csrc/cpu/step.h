/* A command with its implementation chosen. */
#ifndef MPSX_CPU_STEP_H
#define MPSX_CPU_STEP_H

#include "cpu/context.h"
#include "cpu/isa.h"

typedef struct mpsx_cpu_step {
    void (*run)(const struct mpsx_cpu_step *step, mpsx_cpu_context *context);
    const mpsx_command *command;
    const char *name;
    union {
        mpsx_cpu_small_product small_product;
        struct {
            const struct mpsx_cpu_method *method;
            bool transposed;
        } product;
    };
} mpsx_cpu_step;

typedef void mpsx_cpu_run(const mpsx_cpu_step *step, mpsx_cpu_context *context);

/* Sets `run`, `name` and the arguments, given `command`. */
void mpsx_cpu_prepare_matmul(mpsx_cpu_step *step);

mpsx_cpu_run mpsx_cpu_run_copy, mpsx_cpu_run_slice, mpsx_cpu_run_slice_gradient,
    mpsx_cpu_run_dequantize, mpsx_cpu_run_gather, mpsx_cpu_run_gather_gradient,
    mpsx_cpu_run_scatter, mpsx_cpu_run_pad, mpsx_cpu_run_elementwise, mpsx_cpu_run_sum,
    mpsx_cpu_run_rows, mpsx_cpu_run_rope, mpsx_cpu_run_embedding, mpsx_cpu_run_attention,
    mpsx_cpu_run_custom;

#endif
