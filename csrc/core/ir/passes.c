#include "core/ir/passes.h"

#include "core/base/system.h"
#include "core/ir/channels_last.h"
#include "core/ir/epilogues.h"
#include "core/ir/fusion.h"
#include "core/ir/memory_plan.h"
#include "core/ir/renaming.h"
#include "core/ir/target.h"

void mpsx_optimize(mpsx_ir *ir, int64_t first) {
    mpsx_rename_overwritten(ir, first);
    mpsx_uses uses;
    if (mpsx_find_uses(&uses, ir, first) == MPSX_OK) {
        mpsx_fuse_epilogues(&uses);
        mpsx_fuse_expressions(&uses);
        mpsx_fuse_copies(&uses);
        mpsx_remove_null_commands(ir, first);
        mpsx_put_channels_last(ir, first);
    }
}

static mpsx_status upload_constants(mpsx_ir *ir) {
    int64_t size = (int64_t)ir->constant_bytes.size;
    if (size == 0) {
        return MPSX_OK;
    }
    MPSX_TRY(mpsx_memory_provide(ir->constants, size, false));
    return mpsx_memory_write(ir->constants, 0, ir->constant_bytes.bytes, size);
}

/* Makes a temporary of each workspace that the back end asks for. */
static mpsx_status add_workspaces(mpsx_ir *ir) {
    const mpsx_target *target = ir->device->target;
    for (int64_t i = 0; target->workspace_bytes != NULL && i < ir->list.count; i++) {
        mpsx_command *command = ir->list.commands[i];
        int64_t size = target->workspace_bytes(ir->device, command);
        if (size > 0) {
            mpsx_layout bytes = mpsx_new_temporary(ir, MPSX_UINT8, 1, &size);
            mpsx_view *workspace = mpsx_keep(ir, &(mpsx_view){0}, sizeof *workspace);
            MPSX_TRY(ir->status);
            mpsx_add_operand(ir, command, workspace, &bytes, MPSX_WRITE);
            command->workspace = workspace;
        }
    }
    return ir->status;
}

/* These give the commands memory. */
static mpsx_status (*const passes[])(mpsx_ir *ir) = {
    upload_constants,
    add_workspaces,
    mpsx_plan_memory,
};

mpsx_status mpsx_run_passes(mpsx_ir *ir) {
    MPSX_TRY(ir->status);
    for (size_t i = 0; i < MPSX_COUNT_OF(passes); i++) {
        MPSX_TRY(passes[i](ir));
    }
    return MPSX_OK;
}
