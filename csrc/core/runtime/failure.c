#include "core/runtime/failure.h"

#include <inttypes.h>
#include <stdio.h>

mpsx_text mpsx_failure_text(const mpsx_recording *recording, const mpsx_outcome *outcome) {
    const mpsx_command_list *list = &recording->ir.list;
    bool is_fault = outcome->status == MPSX_ERROR_INDEX && outcome->fault_command >= 0 &&
                    outcome->fault_command < list->count;
    const mpsx_command *command = is_fault ? list->commands[outcome->fault_command] : NULL;
    mpsx_text message;
    if (command == NULL || command->indices == NULL) {
        snprintf(message.text, sizeof message.text, "a command buffer failed on %s: %s",
                 recording->device->id, outcome->message);
        return message;
    }
    char index[24];
    if (command->indices->dtype == MPSX_UINT64) {
        snprintf(index, sizeof index, "%" PRIu64, (uint64_t)outcome->fault_index);
    } else {
        snprintf(index, sizeof index, "%" PRId64, outcome->fault_index);
    }
    if (command->op == MPSX_OP_ATTENTION && command->attention.tables.memory) {
        snprintf(message.text, sizeof message.text,
                 "%.250s: position or block %s is out of range for %" PRId64
                 " positions and %" PRId64 " blocks (command %" PRId32 ")",
                 mpsx_kernel_text(command->kernel).text, index, command->indexed_length,
                 command->attention.k.shape[0], command->record);
        return message;
    }
    snprintf(message.text, sizeof message.text,
             "%.250s: %s %s is out of range for a length of %" PRId64 " (command %" PRId32 ")",
             mpsx_kernel_text(command->kernel).text,
             command->op == MPSX_OP_ATTENTION ? "position" : "index", index,
             command->indexed_length, command->record);
    return message;
}

mpsx_status mpsx_check_outcome(const mpsx_recording *recording, const mpsx_outcome *outcome) {
    if (outcome->status != MPSX_OK) {
        return mpsx_fail(outcome->status, "%s", mpsx_failure_text(recording, outcome).text);
    }
    return MPSX_OK;
}
