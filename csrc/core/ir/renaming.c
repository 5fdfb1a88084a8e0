#include "core/ir/renaming.h"

#include "core/base/dtype.h"

static bool overwrites_all(const mpsx_command *command, const mpsx_view *out) {
    return command->op == MPSX_OP_ELEMENTWISE && out == &command->expression.out &&
           mpsx_view_size(out) * mpsx_item_size(out->dtype) == out->memory->size;
}

static void rename_operand(mpsx_ir *ir, const mpsx_command *command, mpsx_view *operand) {
    mpsx_temporary *original = mpsx_temporary_of(operand);
    if (original == NULL) {
        return;
    }
    if (original->latest == NULL) {
        original->latest = operand->memory;
    } else if (overwrites_all(command, operand)) {
        original->latest = mpsx_new_temporary(ir, MPSX_UINT8, 1, &operand->memory->size).memory;
    }
    operand->memory = original->latest;
}

void mpsx_rename_overwritten(mpsx_ir *ir, int64_t first) {
    for (int64_t place = first; place < ir->list.count && ir->status == MPSX_OK; place++) {
        const mpsx_command *command = ir->list.commands[place];
        /* An elementwise command's result is its first operand, and its sources are the old values.
         */
        for (int32_t i = command->operand_count - 1; i >= 0; i--) {
            rename_operand(ir, command, command->operands[i]);
        }
    }
}
