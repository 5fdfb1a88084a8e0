/* Calls a CustomKernel's function. */
#include "cpu/ops/step.h"

void mpsx_cpu_run_custom(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    (void)context;
    const mpsx_custom_command *custom = &step->command->custom;
    /* Copies, so that a function which writes to its arguments cannot change a program. */
    mpsx_custom_value values[MPSX_MAX_SCALARS + 1];
    void *arguments[MPSX_MAX_OPERANDS + MPSX_MAX_SCALARS + 1];
    for (int32_t index = 0; index < custom->array_count; index++) {
        arguments[index] = mpsx_view_address(&custom->arrays[index]);
    }
    for (int32_t index = 0; index < custom->value_count; index++) {
        values[index] = custom->values[index];
        arguments[custom->array_count + index] = values[index].bytes;
    }
    ((void (*)(void *const *))custom->function)(arguments);
}
