/* Plans softmax and its logarithm. */
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_softmax(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    return mpsx_gpu_normalize(planner, KERNEL_SOFTMAX, row, false);
}

mpsx_status mpsx_gpu_plan_log_softmax(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    return mpsx_gpu_normalize(planner, KERNEL_SOFTMAX, row, true);
}
