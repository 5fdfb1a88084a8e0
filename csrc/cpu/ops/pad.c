/* Padding, in every edge mode. */
#include "cpu/access/block.h"
#include "cpu/ops/step.h"

#define BLOCK_BYTES (32 << 10)
#define LONG_ROW_BYTES 4096

/* Elements of the result that come from the source at equal steps, or from the fill. */
typedef struct {
    bool is_fill;
    int64_t index, step, count;
} run;

/* The run that starts at `index`, counted from the source's first element on an axis. */
static run run_at(int64_t index, int64_t length, mpsx_edge_mode mode) {
    if (index >= 0 && index < length) {
        return (run){false, index, 1, length - index};
    }
    if (mode == MPSX_EDGE_CONSTANT || mode == MPSX_EDGE_CLAMP || length == 1) {
        bool is_fill = mode == MPSX_EDGE_CONSTANT;
        return index < 0 ? (run){is_fill, 0, 0, -index} : (run){is_fill, length - 1, 0, INT64_MAX};
    }
    int64_t repeats_edge = mode == MPSX_EDGE_MIRROR_WITH_EDGE;
    int64_t period = 2 * (length - 1 + repeats_edge), phase = (index % period + period) % period;
    return phase < length ? (run){false, phase, 1, length - phase}
                          : (run){false, period - phase - repeats_edge, -1, period - phase};
}

static void pad_row(const void *argument, const mpsx_cpu_walk *row, int64_t start, int64_t count) {
    const mpsx_pad_command *pad = argument;
    const mpsx_view *source = &pad->source;
    int32_t last = row->rank;
    int64_t offset = 0;
    bool is_fill = false;
    for (int32_t axis = 0; axis < last; axis++) {
        run at =
            run_at(row->position[axis] - pad->before[axis], source->shape[axis], pad->edge_mode);
        offset += at.index * source->strides[axis];
        is_fill |= at.is_fill;
    }
    for (int64_t end = start + count; start < end; start += count) {
        run next = run_at(start - pad->before[last], source->shape[last], pad->edge_mode);
        count = is_fill ? end - start : mpsx_min(next.count, end - start);
        mpsx_cpu_line from;
        if (is_fill || next.is_fill) {
            from = mpsx_cpu_row_from(&pad->fill, 0, start);
        } else {
            from = mpsx_cpu_row_from(source, offset, next.index);
            from.stride *= next.step;
        }
        mpsx_cpu_line to = mpsx_cpu_out_piece(&pad->out, row, start);
        mpsx_cpu_copy_line(&to, &from, count);
    }
}

/* With shorter rows, each block of the result is cut into boxes that are one run on every axis. */
typedef struct {
    const mpsx_pad_command *command;
    int64_t extents[MPSX_MAX_RANK], grid[MPSX_MAX_RANK];
} pad_job;

typedef struct {
    int64_t starts[MPSX_MAX_RANK], extents[MPSX_MAX_RANK], source_strides[MPSX_MAX_RANK];
} box;

static void move_box(const mpsx_pad_command *pad, const box *part, const mpsx_view *source,
                     int64_t offset, const int64_t *strides) {
    const mpsx_view *out = &pad->out;
    int64_t size = mpsx_item_size(out->dtype), place = 0;
    for (int32_t axis = 0; axis < out->rank; axis++) {
        place += part->starts[axis] * out->strides[axis];
    }
    mpsx_cpu_move move;
    mpsx_cpu_plan_move(&move, (int32_t)size, out->rank, part->extents, out->strides, strides);
    mpsx_cpu_run_move(&move, mpsx_view_address(out) + place * size,
                      mpsx_view_address(source) + offset * size);
}

/* The box is one run on each axis before `axis`, which put it at `offset` in the source. */
static void pad_box(const mpsx_pad_command *pad, box *part, int32_t axis, int64_t offset) {
    const mpsx_view *source = &pad->source;
    int32_t last = source->rank - 1;
    if (axis > last) {
        move_box(pad, part, source, offset, part->source_strides);
        return;
    }
    int64_t start = part->starts[axis], end = start + part->extents[axis];
    for (; part->starts[axis] < end; part->starts[axis] += part->extents[axis]) {
        run next =
            run_at(part->starts[axis] - pad->before[axis], source->shape[axis], pad->edge_mode);
        part->extents[axis] = mpsx_min(next.count, end - part->starts[axis]);
        part->source_strides[axis] = next.step * source->strides[axis];
        if (next.is_fill) {
            move_box(pad, part, &pad->fill, part->starts[last] * pad->fill.strides[last],
                     pad->fill.strides);
        } else {
            pad_box(pad, part, axis + 1, offset + next.index * source->strides[axis]);
        }
    }
    part->starts[axis] = start;
    part->extents[axis] = end - start;
}

static void pad_blocks(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const pad_job *job = argument;
    const mpsx_view *out = &job->command->out;
    mpsx_cpu_walk walk;
    mpsx_cpu_walk_start(&walk, out->rank, job->grid, 0, NULL, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&walk)) {
        box block;
        for (int32_t axis = 0; axis < out->rank; axis++) {
            block.starts[axis] = walk.position[axis] * job->extents[axis];
            block.extents[axis] =
                mpsx_min(job->extents[axis], out->shape[axis] - block.starts[axis]);
        }
        pad_box(job->command, &block, 0, 0);
    }
}

void mpsx_cpu_run_pad(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_pad_command *pad = &step->command->pad;
    const mpsx_view *out = &pad->out;
    int32_t size = mpsx_item_size(out->dtype);
    if (mpsx_cpu_outgrows_cache(out) || mpsx_cpu_row_length(out) * size >= LONG_ROW_BYTES) {
        mpsx_cpu_for_rows(context, &out, 1, MPSX_CPU_BYTE_COST * size, pad_row, pad);
        return;
    }
    pad_job job = {.command = pad};
    for (int32_t axis = 0; axis < out->rank; axis++) {
        job.extents[axis] = 1;
    }
    mpsx_cpu_grow_block(out->rank, out->shape, job.extents, 0, out->rank, BLOCK_BYTES / size, 1);
    for (int32_t axis = 0; axis < out->rank; axis++) {
        job.grid[axis] = mpsx_divide_up(out->shape[axis], job.extents[axis]);
    }
    double cost = MPSX_CPU_BYTE_COST * (double)(size * mpsx_shape_size(out->rank, job.extents));
    mpsx_cpu_parallel(context, mpsx_shape_size(out->rank, job.grid), cost, pad_blocks, &job);
}
