/* Padding, in every edge mode. */
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

typedef struct {
    mpsx_cpu_layout layout; /* the destination, the source and any fill */
    int64_t before[MPSX_CPU_MAX_RANK];
    mpsx_edge_mode edge_mode;
} pad_job;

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
    const pad_job *job = argument;
    const mpsx_view *views = job->layout.views, *source = &views[1];
    int32_t last = row->rank;
    int64_t offset = 0;
    bool is_fill = false;
    for (int32_t axis = 0; axis < last; axis++) {
        run at =
            run_at(row->position[axis] - job->before[axis], source->shape[axis], job->edge_mode);
        offset += at.index * source->strides[axis];
        is_fill |= at.is_fill;
    }
    for (int64_t end = start + count; start < end; start += count) {
        run next = run_at(start - job->before[last], source->shape[last], job->edge_mode);
        count = is_fill ? end - start : mpsx_min(next.count, end - start);
        mpsx_cpu_line from;
        if (is_fill || next.is_fill) {
            from = mpsx_cpu_line_from(mpsx_cpu_view_row(&views[2], 0), start);
        } else {
            from = mpsx_cpu_line_from(mpsx_cpu_view_row(source, offset), next.index);
            from.stride *= next.step;
        }
        mpsx_cpu_line to = mpsx_cpu_out_piece(&views[0], row, start);
        mpsx_cpu_copy_line(&to, &from, count);
    }
}

void mpsx_cpu_run_pad(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_pad_command *pad = &step->command->pad;
    bool is_constant = pad->edge_mode == MPSX_EDGE_CONSTANT;
    /* An axis without padding merges into another, or into one that is padded with a constant. */
    uint32_t kept_apart = 0;
    for (int32_t axis = 0; axis < pad->out.rank; axis++) {
        if (pad->out.shape[axis] != pad->source.shape[axis]) {
            kept_apart |= (is_constant ? 1u : 3u) << axis;
        }
    }
    pad_job job;
    job.edge_mode = pad->edge_mode;
    mpsx_cpu_merge_axes(&job.layout, (const mpsx_view *[]){&pad->out, &pad->source, &pad->fill},
                        is_constant ? 3 : 2, kept_apart);
    memset(job.before, 0, sizeof job.before);
    for (int32_t axis = 0; axis < pad->out.rank; axis++) {
        int64_t *before = &job.before[job.layout.merged_axis[axis]];
        *before = *before * pad->out.shape[axis] + pad->before[axis];
    }
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.layout.views[0]}, 1,
                      MPSX_CPU_BYTE_COST * mpsx_item_size(pad->out.dtype), pad_row, &job);
}
