/* Padding, in every edge mode. */
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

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

void mpsx_cpu_run_pad(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_pad_command *pad = &step->command->pad;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&pad->out}, 1,
                      MPSX_CPU_BYTE_COST * mpsx_item_size(pad->out.dtype), pad_row, pad);
}
