#include "cpu/access/rows.h"

#define ROW_COST 40.0
#define ELEMENT_COST 0.4
#define LONG_ROW 96
/* A strip stays in the nearest cache if it can, but is wide enough to read whole cache lines. */
#define STRIP_CAPACITY 4096
#define LEAST_WIDTH 16
#define GOOD_WIDTH 64
#define LARGEST_STRIP (96 << 10)

typedef struct {
    const mpsx_row_command *command;
    mpsx_cpu_row_op op;
    mpsx_cpu_strips strips;
} rows_job;

static void run_some_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const rows_job *job = argument;
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    mpsx_cpu_walk rows;
    mpsx_cpu_walk_start(&rows, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, out->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&rows)) {
        job->op.of_row(&(mpsx_cpu_row){job->command, mpsx_cpu_view_row(source, rows.offsets[0]),
                                       mpsx_cpu_view_row(out, rows.offsets[1]),
                                       mpsx_cpu_row_length(source), scratch, -1},
                       job->op.option);
    }
}

typedef struct {
    float values[LARGEST_STRIP], parameters[2][LARGEST_STRIP / LEAST_WIDTH];
    uint16_t halves[LARGEST_STRIP];
} strip_scratch;
_Static_assert(sizeof(strip_scratch) <= MPSX_CPU_TASK_SCRATCH_SIZE, "a strip fits");

static const float *read_parameter(const mpsx_view *view, float *buffer) {
    if (!view->memory) {
        return NULL;
    }
    mpsx_cpu_line line = mpsx_cpu_view_row(view, 0);
    return mpsx_cpu_read_floats(&line, mpsx_cpu_row_length(view), buffer);
}

static void run_some_strips(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const rows_job *job = argument;
    const mpsx_row_command *command = job->command;
    strip_scratch *room = scratch;
    int64_t length = mpsx_cpu_row_length(&command->source);
    mpsx_cpu_strip strip = {room->values,
                            length,
                            0,
                            read_parameter(&command->weight, room->parameters[0]),
                            read_parameter(&command->bias, room->parameters[1]),
                            command->epsilon};
    mpsx_cpu_walk walk;
    mpsx_cpu_walk_strips(&walk, &job->strips, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&walk)) {
        strip.width = mpsx_cpu_strip_width(&job->strips, &walk);
        int64_t extents[] = {length, strip.width}, strides[2][2];
        mpsx_cpu_block_view blocks[2];
        for (int32_t side = 0; side < 2; side++) {
            const mpsx_view *view = side == 0 ? &command->source : &command->out;
            strides[side][0] = view->strides[view->rank - 1];
            strides[side][1] = view->strides[job->strips.axis];
            char *address =
                mpsx_view_address(view) + walk.offsets[side] * mpsx_item_size(view->dtype);
            blocks[side] = (mpsx_cpu_block_view){address, view->dtype, 2, extents, strides[side]};
        }
        mpsx_cpu_read_block(strip.values, &blocks[0], room->halves);
        job->op.of_strip(&strip, job->op.option);
        mpsx_cpu_write_block(&blocks[1], strip.values, room->halves);
    }
}

void mpsx_cpu_for_whole_rows(const mpsx_cpu_context *context, const mpsx_row_command *command,
                             mpsx_cpu_row_op op) {
    const mpsx_view *source = &command->source;
    int64_t length = mpsx_cpu_row_length(source);
    int64_t width =
        mpsx_min(mpsx_max(STRIP_CAPACITY / length, GOOD_WIDTH), LARGEST_STRIP / length) &
        -LEAST_WIDTH;
    rows_job job = {command, op, {0}};
    if (width > 0 &&
        mpsx_cpu_find_strips(&job.strips, source, &command->out, LONG_ROW, width, context)) {
        mpsx_cpu_parallel(context, job.strips.count,
                          ELEMENT_COST * (double)(length * job.strips.width), run_some_strips,
                          &job);
    } else {
        mpsx_cpu_parallel(context, mpsx_shape_size(source->rank - 1, source->shape),
                          ROW_COST + ELEMENT_COST * (double)length, run_some_rows, &job);
    }
}
