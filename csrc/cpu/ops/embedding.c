/* Embedding. */
#include "cpu/access/codebook.h"
#include "cpu/access/indices.h"
#include "cpu/ops/step.h"

typedef struct {
    const mpsx_embedding_command *command;
    mpsx_cpu_indices indices;
} embedding_job;

static void embed_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                      int64_t count) {
    const embedding_job *job = argument;
    const mpsx_view *table = &job->command->table;
    mpsx_cpu_line out = mpsx_cpu_out_piece(&job->command->out, row, start);
    int64_t index = mpsx_cpu_index_at(&job->indices, row->position[0]);
    if (index < 0) {
        mpsx_cpu_clear_line(&out, count);
    } else if (job->command->codebook) {
        mpsx_cpu_decode_line(&out, table, job->command->codebook, (int64_t[]){index, start}, 1,
                             count);
    } else {
        mpsx_cpu_line source = mpsx_cpu_row_from(table, index * table->strides[0], start);
        mpsx_cpu_copy_line(&out, &source, count);
    }
}

void mpsx_cpu_run_embedding(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_embedding_command *command = &step->command->embedding;
    atomic_bool any_invalid = false;
    embedding_job job = {
        command,
        mpsx_cpu_indices_of(&command->indices, step->command->indexed_length, false, &any_invalid)};
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&command->out}, 1, 4 * MPSX_CPU_BYTE_COST,
                      embed_row, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}
