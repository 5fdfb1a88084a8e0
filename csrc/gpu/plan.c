#include "gpu/plan.h"

#include "gpu/ops/ops.h"

static mpsx_status plan(mpsx_gpu_planner *planner, const mpsx_command *command) {
    switch (command->op) {
#define X(ID, name, arguments)                                                                     \
    case MPSX_OP_##ID:                                                                             \
        return mpsx_gpu_plan_##name(planner, &command->arguments);
        MPSX_BUILT_IN_OPS(X)
#undef X
    case MPSX_OP_CUSTOM:
        break;
    }
    return MPSX_OK;
}

int64_t mpsx_gpu_workspace_bytes(const mpsx_command *command, const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {.target = target};
    (void)plan(&planner, command);
    return planner.workspace_bytes;
}

mpsx_status mpsx_gpu_plan(const mpsx_command *command, int64_t index,
                          const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {target, index, .emits = true, .workspace = command->workspace};
    return plan(&planner, command);
}
