#include "cpu/access/rows.h"

#define ROW_COST 40.0
#define ELEMENT_COST 0.4

typedef struct {
    const mpsx_row_command *command;
    void (*run)(mpsx_cpu_row *at);
} rows_job;

static void run_some_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const rows_job *job = argument;
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    mpsx_cpu_walk rows;
    mpsx_cpu_walk_start(&rows, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, out->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&rows)) {
        job->run(&(mpsx_cpu_row){job->command, mpsx_cpu_view_row(source, rows.offsets[0]),
                                 mpsx_cpu_view_row(out, rows.offsets[1]),
                                 mpsx_cpu_row_length(source), scratch, -1});
    }
}

void mpsx_cpu_for_whole_rows(const mpsx_cpu_context *context, const mpsx_row_command *command,
                             void (*run)(mpsx_cpu_row *at)) {
    const mpsx_view *source = &command->source;
    mpsx_cpu_parallel(context, mpsx_shape_size(source->rank - 1, source->shape),
                      ROW_COST + ELEMENT_COST * (double)mpsx_cpu_row_length(source), run_some_rows,
                      &(rows_job){command, run});
}
