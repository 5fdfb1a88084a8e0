/* Plans a slice and its gradient, which are copies. */
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_slice(mpsx_gpu_planner *planner, const mpsx_slice_command *slice) {
    return mpsx_gpu_plan_copy(planner, &slice->copy);
}

mpsx_status mpsx_gpu_plan_slice_gradient(mpsx_gpu_planner *planner,
                                         const mpsx_slice_gradient_command *gradient) {
    MPSX_TRY(mpsx_gpu_plan_copy(planner, &gradient->clear));
    return mpsx_gpu_plan_copy(planner, &gradient->place);
}
