/* A slice and its gradient, which are copies. */
#include "cpu/ops/step.h"

void mpsx_cpu_run_slice(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_copy(&step->command->slice.copy, context);
}

void mpsx_cpu_run_slice_gradient(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_copy(&step->command->slice_gradient.clear, context);
    mpsx_cpu_copy(&step->command->slice_gradient.place, context);
}
