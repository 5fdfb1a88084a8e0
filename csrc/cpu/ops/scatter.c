/* Scatter. */
#include "cpu/access/indices.h"
#include "cpu/ops/step.h"

/* One task does every index for its elements, in order, so that the last of repeats wins. */
static void scatter_rows(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                         int64_t count) {
    const mpsx_cpu_index_job *job = argument;
    mpsx_cpu_line out = mpsx_cpu_row_from(&job->out, row->offsets[1], start);
    mpsx_cpu_line source = mpsx_cpu_row_from(&job->source, row->offsets[0], start);
    for (int64_t position = 0; position < job->indices.count; position++) {
        int64_t index = mpsx_cpu_index_at(&job->indices, position);
        if (index >= 0) {
            mpsx_cpu_line to = out;
            to.first += index * job->indexed_stride;
            mpsx_cpu_copy_line(&to, &source, count);
        }
        source.first += job->source.strides[job->axis];
    }
}

void mpsx_cpu_run_scatter(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_index_job job;
    mpsx_cpu_start_index_job(&job, &step->command->index, true);
    int64_t walked_shape[MPSX_MAX_RANK];
    memcpy(walked_shape, job.source.shape, (size_t)job.source.rank * sizeof(int64_t));
    walked_shape[job.axis] = 1;
    job.source.shape = walked_shape;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.source, &job.out}, 2,
                      job.element_cost * (double)job.indices.count, scatter_rows, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}
