/* A step: a command with its implementation chosen. */
#pragma once

#include "cpu/base/context.h"
#include "cpu/isa/choice.h"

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

#define X(ID, name, arguments) mpsx_cpu_run mpsx_cpu_run_##name;
MPSX_OPS(X)
#undef X

/* Chooses a product's method, and may set another `run` and `name`. */
void mpsx_cpu_prepare_matmul(mpsx_cpu_step *step);

struct mpsx_cpu_product;
/* One product whose shape is known only when it runs. It may replace the context's shared memory.
 */
void mpsx_cpu_multiply(const struct mpsx_cpu_product *product, mpsx_cpu_context *context);

void mpsx_cpu_copy(const mpsx_copy_command *copy, const mpsx_cpu_context *context);

void mpsx_cpu_map(const mpsx_expression_command *command, const mpsx_cpu_context *context);
