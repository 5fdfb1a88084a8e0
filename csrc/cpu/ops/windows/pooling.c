/* Max and average pooling. */
#include "cpu/ops/windows/windows.h"

void mpsx_cpu_run_pooling(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_pooling_command *pooling = &step->command->pooling;
    mpsx_convolution_command images = {
        .source = pooling->source, .out = pooling->out, .taps = pooling->taps};
    mpsx_cpu_join_windows(&images, pooling, context);
}
