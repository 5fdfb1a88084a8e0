/* Windows within one channel. A patch of the source is copied with its padding, so that the lanes
 * of a vector are neighbouring channels whatever the layout, and the windows then slide over that.
 * A source that already lies so is read in place, except at its borders. */
#include <math.h>

#include "cpu/ops/windows/windows.h"

#define PATCH_FLOATS (24 << 10)
#define MOST_PIXELS 2048
#define MOST_CHANNELS 64

/* How an axis is cut: a patch serves so many windows, and so many of their taps at a time. */
typedef struct {
    int64_t size, windows, taps, patches;
} cut;

typedef struct {
    const mpsx_convolution_command *convolution;
    const mpsx_pooling_command *pooling;
    int64_t width, channel_blocks; /* a block has `width` channels */
    bool has_whole_vectors;        /* of float32 channels, in the source */
    bool stores_directly;          /* and so spares a pass over the results */
    cut cuts[2];
    int64_t pitch; /* pixels in a row of a patch */
} slide;

typedef struct {
    _Alignas(64) float patch[PATCH_FLOATS], weights[PATCH_FLOATS];
    float results[PATCH_FLOATS + MPSX_CPU_PANEL_ROWS * MOST_CHANNELS];
    float divisors[MOST_PIXELS], bias[MOST_CHANNELS];
    int64_t source_row[MOST_PIXELS], windows[MOST_PIXELS], taps[MOST_PIXELS], pixels[MOST_PIXELS];
    int64_t channels[MOST_CHANNELS];
} workspace;
_Static_assert(sizeof(workspace) <= MPSX_CPU_TASK_SCRATCH_SIZE, "it is a task's scratch");

/* The results that one task has in hand. */
typedef struct {
    int64_t image, channel, channels;
    int64_t first[2], count[2]; /* windows */
    int64_t origin[2];          /* of the first window in the source */
    bool is_in_place;
} part;

static void list_grid(int64_t *offsets, const int64_t count[2], int64_t row_step,
                      int64_t column_step) {
    for (int64_t row = 0; row < count[0]; row++) {
        mpsx_cpu_list_offsets(offsets + row * count[1], row * row_step, column_step, count[1]);
    }
}

static void fill(float *values, float value, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        values[index] = value;
    }
}

static bool takes_greatest(const slide *job) {
    return job->pooling && job->pooling->takes_greatest;
}

/* Each channel of the result has an offset in a view where a group has `group_stride`. */
static void list_channels(workspace *own, const slide *job, const part *at, int64_t group_stride,
                          int64_t member_stride) {
    int64_t members = job->pooling ? 1 : job->convolution->weight.shape[1];
    int64_t group = at->channel / members, member = at->channel % members;
    for (int64_t index = 0; index < at->channels; index++) {
        own->channels[index] = group * group_stride + member * member_stride;
        member = member + 1 == members ? 0 : member + 1;
        group += member == 0;
    }
}

static void load_patch(workspace *own, const slide *job, const part *at, const int64_t first_tap[2],
                       const int64_t tap_count[2]) {
    const mpsx_view *source = &job->convolution->source;
    const mpsx_taps *taps = &job->convolution->taps;
    int64_t origin[2], extent[2], width = job->width;
    mpsx_cpu_span inside[2];
    for (int32_t axis = 0; axis < 2; axis++) {
        origin[axis] = at->origin[axis] + first_tap[axis] * taps->dilation[axis];
        extent[axis] = (at->count[axis] - 1) * taps->stride[axis] +
                       (tap_count[axis] - 1) * taps->dilation[axis] + 1;
        inside[axis] =
            mpsx_cpu_steps_within(origin[axis], 1, extent[axis], 0, source->shape[ROW_AXIS + axis]);
    }
    list_channels(own, job, at, source->strides[CHANNEL_AXIS], 0);
    float padding = takes_greatest(job) ? -INFINITY : 0;
    for (int64_t row = 0; row < extent[0]; row++) {
        float *values = own->patch + row * job->pitch * width;
        bool is_inside = row >= inside[0].begin && row < inside[0].end;
        mpsx_cpu_span span = is_inside ? inside[1] : (mpsx_cpu_span){0, 0};
        fill(values, padding, span.begin * width);
        fill(values + span.end * width, padding, (extent[1] - span.end) * width);
        if (span.end > span.begin) {
            int64_t offset = at->image * source->strides[IMAGE_AXIS] +
                             (origin[0] + row) * source->strides[ROW_AXIS] +
                             (origin[1] + span.begin) * source->strides[COLUMN_AXIS];
            mpsx_cpu_gathered pixels =
                mpsx_cpu_gather_view(source, offset, own->source_row, own->channels);
            mpsx_cpu_panels panel = {values + span.begin * width, span.end - span.begin,
                                     at->channels, .width = width};
            mpsx_cpu_isa.load_gathered(&panel, &pixels, false);
        }
    }
}

static const float *load_weights(workspace *own, const slide *job, const part *at,
                                 const int64_t first_tap[2], const int64_t tap_count[2]) {
    const mpsx_view *weight = &job->convolution->weight;
    if (job->pooling) {
        return takes_greatest(job) ? NULL : own->weights;
    }
    list_channels(own, job, at, weight->strides[0], weight->strides[1]);
    list_grid(own->taps, tap_count, weight->strides[3], weight->strides[4]);
    int64_t offset = first_tap[0] * weight->strides[3] + first_tap[1] * weight->strides[4];
    mpsx_cpu_gathered weights = mpsx_cpu_gather_view(weight, offset, own->taps, own->channels);
    mpsx_cpu_panels panel = {own->weights, tap_count[0] * tap_count[1], at->channels,
                             .width = job->width};
    mpsx_cpu_isa.load_gathered(&panel, &weights, false);
    return own->weights;
}

/* The taps that meet the source in any of the part's windows, or else just one. */
static mpsx_cpu_span useful_taps(const slide *job, const part *at, int32_t axis) {
    const mpsx_taps *taps = &job->convolution->taps;
    mpsx_cpu_span useful =
        mpsx_cpu_steps_within(at->origin[axis], taps->dilation[axis], job->cuts[axis].size,
                              -(at->count[axis] - 1) * taps->stride[axis],
                              job->convolution->source.shape[ROW_AXIS + axis]);
    return useful.end > useful.begin ? useful : (mpsx_cpu_span){0, 1};
}

static void join_taps(workspace *own, const slide *job, const part *at,
                      const mpsx_cpu_panels *results, const mpsx_cpu_gathered *out,
                      const mpsx_cpu_finish *finish) {
    const mpsx_taps *taps = &job->convolution->taps;
    const mpsx_view *source = &job->convolution->source;
    int64_t pixel = at->is_in_place ? source->strides[COLUMN_AXIS] : job->width;
    int64_t line = at->is_in_place ? source->strides[ROW_AXIS] : job->pitch * pixel;
    mpsx_cpu_span rows = useful_taps(job, at, 0), columns = useful_taps(job, at, 1);
    list_grid(own->windows, at->count, taps->stride[0] * line, taps->stride[1] * pixel);
    for (int64_t top = rows.begin; top < rows.end; top += job->cuts[0].taps) {
        for (int64_t left = columns.begin; left < columns.end; left += job->cuts[1].taps) {
            int64_t first[] = {top, left};
            int64_t count[] = {mpsx_min(job->cuts[0].taps, rows.end - top),
                               mpsx_min(job->cuts[1].taps, columns.end - left)};
            mpsx_cpu_gathered windows = {(char *)own->patch, MPSX_FLOAT32, own->windows, own->taps};
            if (at->is_in_place) {
                int64_t offset = at->image * source->strides[IMAGE_AXIS] + at->channel +
                                 (at->origin[0] + top * taps->dilation[0]) * line +
                                 (at->origin[1] + left * taps->dilation[1]) * pixel;
                windows = mpsx_cpu_gather_view(source, offset, own->windows, own->taps);
            } else {
                load_patch(own, job, at, first, count);
            }
            const float *weights = load_weights(own, job, at, first, count);
            list_grid(own->taps, count, taps->dilation[0] * line, taps->dilation[1] * pixel);
            mpsx_cpu_isa.join_windows(results, &windows, count[0] * count[1], weights,
                                      top > rows.begin || left > columns.begin, out, finish);
        }
    }
}

static const float *find_divisors(float *divisors, const mpsx_pooling_command *pooling,
                                  const part *at) {
    for (int64_t column = 0; column < at->count[1]; column++) {
        divisors[column] = mpsx_cpu_counted_taps(pooling, 1, at->first[1] + column);
    }
    for (int64_t row = at->count[0] - 1; row >= 0; row--) {
        float counted = mpsx_cpu_counted_taps(pooling, 0, at->first[0] + row);
        for (int64_t column = 0; column < at->count[1]; column++) {
            divisors[row * at->count[1] + column] = divisors[column] * counted;
        }
    }
    return divisors;
}

/* Of a view with the result's shape. */
static mpsx_cpu_gathered gather_part(workspace *own, const mpsx_view *view, const part *at) {
    const int64_t *strides = view->strides;
    list_grid(own->pixels, at->count, strides[ROW_AXIS], strides[COLUMN_AXIS]);
    mpsx_cpu_list_offsets(own->channels, 0, strides[CHANNEL_AXIS], at->channels);
    int64_t offset = at->image * strides[IMAGE_AXIS] + at->channel * strides[CHANNEL_AXIS] +
                     at->first[0] * strides[ROW_AXIS] + at->first[1] * strides[COLUMN_AXIS];
    return mpsx_cpu_gather_view(view, offset, own->pixels, own->channels);
}

static mpsx_cpu_finish find_finish(workspace *own, const slide *job, const part *at) {
    const mpsx_convolution_command *convolution = job->convolution;
    mpsx_cpu_finish finish = {.rectifies = convolution->rectify};
    if (job->pooling && !takes_greatest(job)) {
        finish.row_divisors = find_divisors(own->divisors, job->pooling, at);
    }
    if (convolution->bias.memory) {
        mpsx_cpu_line bias = mpsx_cpu_row_from(&convolution->bias, 0, at->channel);
        finish.column_addends = mpsx_cpu_read_floats(&bias, at->channels, own->bias);
    }
    return finish;
}

static part part_at(const slide *job, int64_t number) {
    const mpsx_convolution_command *convolution = job->convolution;
    const int64_t *shape = convolution->out.shape;
    int64_t patches = job->cuts[0].patches * job->cuts[1].patches;
    int64_t own = number % (patches * job->channel_blocks);
    bool by_channel = mpsx_cpu_is_channels_last(&convolution->source);
    int64_t patch = by_channel ? own / job->channel_blocks : own % patches;
    part at = {
        .image = number / (patches * job->channel_blocks),
        .channel = (by_channel ? own % job->channel_blocks : own / patches) * job->width,
        .first = {patch / job->cuts[1].patches * job->cuts[0].windows,
                  patch % job->cuts[1].patches * job->cuts[1].windows},
    };
    at.channels = mpsx_min(job->width, shape[CHANNEL_AXIS] - at.channel);
    for (int32_t axis = 0; axis < 2; axis++) {
        at.count[axis] = mpsx_min(job->cuts[axis].windows, shape[ROW_AXIS + axis] - at.first[axis]);
        at.origin[axis] =
            at.first[axis] * convolution->taps.stride[axis] - convolution->taps.before[axis];
    }
    return at;
}

static void do_part(workspace *own, const slide *job, const part *at) {
    const mpsx_convolution_command *convolution = job->convolution;
    mpsx_cpu_panels results = {own->results, at->count[0] * at->count[1], at->channels,
                               .width = job->width};
    if (results.rows == 0) {
        return;
    }
    mpsx_cpu_finish finish = find_finish(own, job, at);
    if (job->stores_directly) {
        mpsx_cpu_gathered out = gather_part(own, &convolution->out, at);
        join_taps(own, job, at, &results, &out, &finish);
        return;
    }
    join_taps(own, job, at, &results, NULL, NULL);
    if (convolution->residual.memory) {
        mpsx_cpu_gathered residual = gather_part(own, &convolution->residual, at);
        mpsx_cpu_isa.load_gathered(&results, &residual, true);
    }
    mpsx_cpu_gathered out = gather_part(own, &convolution->out, at);
    mpsx_cpu_isa.store_gathered(&out, &results, &finish);
}

static part some_windows(const slide *job, part at, int32_t axis, int64_t begin, int64_t end) {
    at.first[axis] += begin;
    at.origin[axis] += begin * job->convolution->taps.stride[axis];
    at.count[axis] = end - begin;
    return at;
}

/* Where that leaves most of a part to be read in place, does its windows that meet padding. */
static void peel_borders(workspace *own, const slide *job, part *at) {
    const mpsx_taps *taps = &job->convolution->taps;
    mpsx_cpu_span inner[2];
    for (int32_t axis = 0; axis < 2; axis++) {
        int64_t end = job->convolution->source.shape[ROW_AXIS + axis] -
                      (job->cuts[axis].size - 1) * taps->dilation[axis];
        inner[axis] =
            mpsx_cpu_steps_within(at->origin[axis], taps->stride[axis], at->count[axis], 0, end);
    }
    int64_t count = (inner[0].end - inner[0].begin) * (inner[1].end - inner[1].begin);
    if (4 * count < 3 * at->count[0] * at->count[1]) {
        return;
    }
    for (int32_t axis = 0; axis < 2; axis++) {
        part before = some_windows(job, *at, axis, 0, inner[axis].begin);
        part after = some_windows(job, *at, axis, inner[axis].end, at->count[axis]);
        do_part(own, job, &before);
        do_part(own, job, &after);
        *at = some_windows(job, *at, axis, inner[axis].begin, inner[axis].end);
    }
    at->is_in_place = true;
}

static void slide_parts(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const slide *job = argument;
    workspace *own = scratch;
    mpsx_cpu_list_offsets(own->source_row, 0, job->convolution->source.strides[COLUMN_AXIS],
                          job->pitch);
    if (job->pooling) {
        fill(own->weights, 1, job->cuts[0].taps * job->cuts[1].taps * job->width);
    }
    for (; begin < end; begin++) {
        part at = part_at(job, begin);
        if (job->has_whole_vectors) {
            peel_borders(own, job, &at);
        }
        do_part(own, job, &at);
    }
}

/* Cuts an axis so that a patch has at most `room` pixels on it, and returns how many it has. */
static int64_t cut_axis(slide *job, int32_t axis, int64_t room) {
    const mpsx_taps *taps = &job->convolution->taps;
    int64_t windows = job->convolution->out.shape[ROW_AXIS + axis];
    cut *own = &job->cuts[axis];
    int64_t most_reach = windows == 1 ? room : room - room / 3;
    own->taps = mpsx_min(own->size, (most_reach - 1) / taps->dilation[axis] + 1);
    int64_t reach = (own->taps - 1) * taps->dilation[axis] + 1;
    own->patches = mpsx_divide_up(windows, (room - reach) / taps->stride[axis] + 1);
    own->windows = mpsx_divide_up(windows, own->patches);
    own->patches = mpsx_divide_up(windows, own->windows);
    return (own->windows - 1) * taps->stride[axis] + reach;
}

void mpsx_cpu_join_windows(const mpsx_convolution_command *convolution,
                           const mpsx_pooling_command *pooling, const mpsx_cpu_context *context) {
    const int64_t *size = pooling ? pooling->size : convolution->weight.shape + 3;
    const int64_t *shape = convolution->out.shape;
    int64_t lanes = mpsx_cpu_isa.lanes, channels = shape[CHANNEL_AXIS];
    bool is_small = shape[ROW_AXIS] * shape[COLUMN_AXIS] <= 256;
    int64_t most = mpsx_cpu_is_channels_last(&convolution->source) ? MOST_CHANNELS
                   : is_small                                      ? 2 * lanes
                                                                   : lanes;
    slide job = {convolution, pooling, .cuts = {{.size = size[0]}, {.size = size[1]}}};
    job.width = mpsx_round_up(mpsx_divide_up(channels, mpsx_divide_up(channels, most)), lanes);
    job.channel_blocks = mpsx_divide_up(channels, job.width);
    job.has_whole_vectors = convolution->source.dtype == MPSX_FLOAT32 &&
                            convolution->source.strides[CHANNEL_AXIS] == 1 &&
                            convolution->source.shape[CHANNEL_AXIS] == channels &&
                            channels % lanes == 0;
    int64_t room = mpsx_min(PATCH_FLOATS / job.width, MOST_PIXELS);
    /* Neighbouring patches overlap, so each should have a few times a window's rows. */
    int64_t reach = (size[0] - 1) * convolution->taps.dilation[0] + 1;
    int64_t rows = shape[ROW_AXIS] == 1 ? reach : 3 * reach;
    job.pitch = cut_axis(&job, 1, room / mpsx_min(rows, (int64_t)sqrt((double)room)));
    cut_axis(&job, 0, room / job.pitch);
    job.stores_directly = !pooling && !convolution->residual.memory &&
                          convolution->out.dtype == MPSX_FLOAT32 &&
                          convolution->out.strides[CHANNEL_AXIS] == 1 && channels % lanes == 0 &&
                          job.cuts[0].taps == size[0] && job.cuts[1].taps == size[1];

    int64_t parts =
        shape[IMAGE_AXIS] * job.channel_blocks * job.cuts[0].patches * job.cuts[1].patches;
    double each =
        8 * MPSX_CPU_BYTE_COST + 2 * MPSX_CPU_MULTIPLY_ADD_COST * (double)size[0] * (double)size[1];
    mpsx_cpu_parallel(context, parts,
                      each * (double)mpsx_view_size(&convolution->out) / (double)parts, slide_parts,
                      &job);
}
