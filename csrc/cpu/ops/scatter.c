/* Scatter. */
#include "cpu/access/picks.h"
#include "cpu/ops/step.h"

void mpsx_cpu_run_scatter(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_move_picks(&step->command->index, true, false, context);
}
