#include "core/failure.h"

#include <inttypes.h>
#include <stdio.h>

static int64_t count_rows(const mpsx_embedding_command *embedding) {
    const mpsx_codebook *codebook = embedding->codebook;
    bool has_vector_rows = codebook != NULL && codebook->vector_axis == 0;
    return embedding->table.shape[0] * (has_vector_rows ? codebook->vector_length : 1);
}

/* The array that a command's faults come from, and the length that it indexes. */
static const mpsx_view *find_indices(const mpsx_command *command, int64_t *length) {
    switch (command->op) {
    case MPSX_OP_GATHER:
        *length = command->index.source.shape[command->index.axis];
        return &command->index.indices;
    case MPSX_OP_GATHER_GRADIENT:
    case MPSX_OP_SCATTER:
        *length = command->index.out.shape[command->index.axis];
        return &command->index.indices;
    case MPSX_OP_EMBEDDING:
        *length = count_rows(&command->embedding);
        return &command->embedding.indices;
    case MPSX_OP_ATTENTION:
        *length = command->attention.k.shape[2];
        return &command->attention.positions;
    default:
        return NULL;
    }
}

mpsx_text mpsx_failure_text(const mpsx_recording *recording, const mpsx_outcome *outcome) {
    const mpsx_command_list *list = &recording->lowered.list;
    const mpsx_command *command = NULL;
    const mpsx_view *indices = NULL;
    int64_t length = 0;
    if (outcome->status == MPSX_ERROR_INDEX && outcome->fault_command >= 0 &&
        outcome->fault_command < list->count) {
        command = &list->commands[outcome->fault_command];
        indices = find_indices(command, &length);
    }
    mpsx_text message;
    if (indices == NULL) {
        snprintf(message.text, sizeof message.text, "a command buffer failed on %s: %s",
                 recording->queue->stream.device->id, outcome->message);
        return message;
    }
    char index[24];
    if (indices->dtype == MPSX_UINT64) {
        snprintf(index, sizeof index, "%" PRIu64, (uint64_t)outcome->fault_index);
    } else {
        snprintf(index, sizeof index, "%" PRId64, outcome->fault_index);
    }
    snprintf(message.text, sizeof message.text,
             "%.250s: %s %s is out of range for a length of %" PRId64 " (command %" PRId32 ")",
             mpsx_kernel_text(mpsx_recorded_calls(recording)[command->record].kernel).text,
             command->op == MPSX_OP_ATTENTION ? "position" : "index", index, length,
             command->record);
    return message;
}
