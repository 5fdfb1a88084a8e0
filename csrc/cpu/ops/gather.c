/* Gathers, and the gradient of one. */
#include "cpu/access/accumulator.h"
#include "cpu/access/indices.h"
#include "cpu/ops/step.h"

/* A shorter row is not worth a call of its own. */
#define LONG_ROW 16
#define LONG_ROW_BYTES 256
#define STRIP_WIDTH 256
/* From this many rows, their indices are checked just once. */
#define SHARING_ROWS 8

/* Unit i is indices[i] * stride + i * step bytes from the source's first. */
typedef struct {
    char *to;
    const char *from;
    int64_t size, to_stride, stride, step;
} units;

/* For units of `piece` bytes, or with `is_ragged`, of at least as many. */
static inline __attribute__((always_inline)) void
gather_in(size_t piece, bool is_ragged, units each, const int64_t *indices, int64_t count) {
    for (int64_t at = 0; at < count; at++, each.to += each.to_stride, each.from += each.step) {
        int64_t last = is_ragged ? each.size - (int64_t)piece : 0;
        if (__builtin_expect(indices[at] < 0, 0)) {
            memset(each.to, 0, (size_t)each.size);
            continue;
        }
        const char *from = each.from + indices[at] * each.stride;
        for (int64_t done = 0; done < last; done += (int64_t)piece) {
            memcpy(each.to + done, from + done, piece);
            __asm__("" : "+r"(done)); /* or the compiler makes a call of this loop */
        }
        memcpy(each.to + last, from + last, piece);
    }
}

static void gather_units(units each, const int64_t *indices, int64_t count) {
#define PIECES_OF(piece)                                                                           \
    each.size == piece ? gather_in(piece, false, each, indices, count)                             \
                       : each.size > piece                                                         \
        ? gather_in(piece, true, each, indices, count)
    PIECES_OF(16)
        : PIECES_OF(8) : PIECES_OF(4) : PIECES_OF(2) : gather_in(1, false, each, indices, count);
}

/* Each unit is `length` adjacent elements. The stride and the step count elements. */
static units units_of(mpsx_cpu_line out, mpsx_cpu_line source, int64_t length, int64_t stride,
                      int64_t step) {
    int64_t size = mpsx_item_size(out.dtype);
    return (units){mpsx_cpu_line_address(&out),
                   mpsx_cpu_line_address(&source),
                   length * size,
                   out.stride * size,
                   stride * size,
                   step * size};
}

/* Its views may have lost their last axis, a short one, of which each index then moves all. */
typedef struct {
    mpsx_cpu_index_job job;
    int64_t inner_length, inner_strides[2];
    const int64_t *loaded; /* the indices, where many rows share them */
    mpsx_cpu_strips strips;
} gather_job;

static void gather_within_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                              int64_t count) {
    const gather_job *gather = argument;
    const mpsx_cpu_index_job *job = &gather->job;
    bool is_adjacent = gather->inner_strides[0] == 1 && gather->inner_strides[1] == 1;
    int64_t unit = is_adjacent ? gather->inner_length : 1;
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        int64_t indices[MPSX_CPU_CHUNK], length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        if (gather->loaded == NULL) {
            mpsx_cpu_load_indices(indices, &job->indices, start, length);
        }
        for (int64_t inner = 0; inner < gather->inner_length; inner += unit) {
            int64_t to = row->offsets[0] + inner * gather->inner_strides[0];
            int64_t from = row->offsets[1] + inner * gather->inner_strides[1];
            gather_units(units_of(mpsx_cpu_row_from(&job->out, to, start),
                                  mpsx_cpu_view_row(&job->source, from), unit, job->indexed_stride,
                                  0),
                         gather->loaded ? gather->loaded + start : indices, length);
        }
    }
}

/* With few indices on the last axis, each moves a line of a strip. */
static void gather_strips(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const gather_job *gather = argument;
    const mpsx_cpu_index_job *job = &gather->job;
    int32_t axis = gather->strips.axis;
    mpsx_cpu_walk strip;
    mpsx_cpu_walk_strips(&strip, &gather->strips, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&strip)) {
        int64_t width = mpsx_cpu_strip_width(&gather->strips, &strip);
        for (int64_t i = 0; i < job->indices.count; i++) {
            int64_t index = gather->loaded[i];
            mpsx_cpu_line to = mpsx_cpu_view_line(
                &job->out, strip.offsets[0] + i * job->out.strides[job->axis], axis);
            mpsx_cpu_line from = mpsx_cpu_view_line(
                &job->source, strip.offsets[1] + index * job->indexed_stride, axis);
            if (index < 0) {
                mpsx_cpu_clear_line(&to, width);
            } else {
                mpsx_cpu_copy_line(&to, &from, width);
            }
        }
    }
}

static void gather_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                       int64_t count) {
    const mpsx_cpu_index_job *job = argument;
    mpsx_cpu_line out = mpsx_cpu_out_piece(&job->out, row, start);
    int64_t position = row->position[job->axis], index = mpsx_cpu_index_at(&job->indices, position);
    if (index < 0) {
        mpsx_cpu_clear_line(&out, count);
        return;
    }
    int64_t upcoming = mpsx_cpu_index_at(
        &job->indices, mpsx_min(position + MPSX_CPU_PREFETCH_ROWS, job->indices.count - 1));
    mpsx_cpu_line source =
        mpsx_cpu_row_from(&job->source, row->offsets[1] + index * job->indexed_stride, start);
    mpsx_cpu_copy_before(&out, &source, count,
                         (mpsx_max(upcoming, 0) - index) * job->indexed_stride);
}

static void take_short_last_axis(gather_job *gather) {
    mpsx_cpu_index_job *job = &gather->job;
    int32_t last = job->out.rank - 1;
    int64_t length = job->out.shape[last];
    bool is_adjacent = job->out.strides[last] == 1 && job->source.strides[last] == 1;
    bool is_short =
        is_adjacent ? length * mpsx_item_size(job->out.dtype) < LONG_ROW_BYTES : length < LONG_ROW;
    if (job->axis == last - 1 && is_short) {
        gather->inner_length = length;
        gather->inner_strides[0] = job->out.strides[last];
        gather->inner_strides[1] = job->source.strides[last];
        job->out.rank = job->source.rank = last;
        job->is_last_axis = true;
        job->element_cost = MPSX_CPU_SCATTERED_ELEMENT_COST + job->element_cost * (double)length;
    }
}

void mpsx_cpu_run_gather(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    gather_job gather = {.inner_length = 1};
    mpsx_cpu_index_job *job = &gather.job;
    mpsx_cpu_start_index_job(job, &step->command->index, false);
    take_short_last_axis(&gather);
    int64_t count = job->indices.count;
    if (job->is_last_axis && mpsx_view_size(&job->out) >= SHARING_ROWS * count) {
        if (!mpsx_cpu_reserve(context, count * (int64_t)sizeof(int64_t))) {
            return;
        }
        mpsx_cpu_load_indices((int64_t *)context->shared, &job->indices, 0, count);
        gather.loaded = (int64_t *)context->shared;
    }
    if (gather.loaded && gather.inner_length == 1 && count < LONG_ROW &&
        mpsx_cpu_find_strips(&gather.strips, &job->out, &job->source, LONG_ROW, STRIP_WIDTH,
                             context)) {
        mpsx_cpu_parallel(context, gather.strips.count, (double)(count * gather.strips.width),
                          gather_strips, &gather);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job->out, &job->source}, 2,
                          job->element_cost, job->is_last_axis ? gather_within_row : gather_row,
                          job->is_last_axis ? (void *)&gather : job);
    }
    mpsx_cpu_report_indices(&job->indices, context);
}

typedef struct {
    mpsx_cpu_index_job job;
    const mpsx_view *indices;
    mpsx_cpu_strips strips;
} along_job;

static mpsx_cpu_indices indices_along(const along_job *along, int64_t offset, int32_t axis) {
    mpsx_cpu_indices indices = along->job.indices;
    indices.line = mpsx_cpu_view_line(along->indices, offset, axis);
    indices.count = along->indices->shape[axis];
    return indices;
}

/* `offsets` are in the result, the source and the indices. */
static void gather_along_line(const along_job *along, const int64_t *offsets, int32_t axis,
                              int64_t start, int64_t count) {
    const mpsx_cpu_index_job *job = &along->job;
    mpsx_cpu_indices own = indices_along(along, offsets[2], axis);
    mpsx_cpu_line out = mpsx_cpu_view_line(&job->out, offsets[0], axis);
    mpsx_cpu_line source = mpsx_cpu_view_line(&job->source, offsets[1], axis);
    source.stride = job->source.strides[axis];
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        int64_t indices[MPSX_CPU_CHUNK], length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_load_indices(indices, &own, start, length);
        gather_units(units_of(mpsx_cpu_line_from(out, start), mpsx_cpu_line_from(source, start), 1,
                              job->indexed_stride, source.stride),
                     indices, length);
    }
}

static void gather_along_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                             int64_t count) {
    gather_along_line(argument, row->offsets, row->rank, start, count);
}

static void gather_along_strips(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const along_job *along = argument;
    const mpsx_cpu_strips *strips = &along->strips;
    const mpsx_view *views[] = {&along->job.out, &along->job.source, along->indices};
    int32_t last = strips->rank;
    mpsx_cpu_walk strip;
    mpsx_cpu_walk_strips(&strip, strips, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&strip)) {
        int64_t offsets[] = {strip.offsets[0], strip.offsets[1], 0};
        for (int32_t axis = 0; axis < last; axis++) {
            offsets[2] += strip.position[axis] * (axis == strips->axis ? strips->width : 1) *
                          along->indices->strides[axis];
        }
        for (int64_t step = 0; step < views[0]->shape[last]; step++) {
            gather_along_line(along, offsets, strips->axis, 0,
                              mpsx_cpu_strip_width(strips, &strip));
            for (int32_t view = 0; view < 3; view++) {
                offsets[view] += views[view]->strides[last];
            }
        }
    }
}

void mpsx_cpu_run_gather_along(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_view *indices = &step->command->index.indices;
    along_job along = {.indices = indices};
    mpsx_cpu_index_job *job = &along.job;
    mpsx_cpu_start_index_job(job, &step->command->index, false);
    int64_t length = mpsx_cpu_row_length(&job->out);
    if (length < LONG_ROW && mpsx_cpu_find_strips(&along.strips, &job->out, &job->source, LONG_ROW,
                                                  STRIP_WIDTH, context)) {
        mpsx_cpu_parallel(context, along.strips.count,
                          MPSX_CPU_SCATTERED_ELEMENT_COST * (double)(length * along.strips.width),
                          gather_along_strips, &along);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job->out, &job->source, indices}, 3,
                          MPSX_CPU_SCATTERED_ELEMENT_COST, gather_along_row, &along);
    }
    mpsx_cpu_walk row;
    mpsx_cpu_walk_start(&row, indices->rank - 1, indices->shape, 1, &indices->strides, 0);
    int64_t rows = job->any_invalid ? mpsx_shape_size(indices->rank - 1, indices->shape) : 0;
    for (; rows > 0 && context->outcome->status == MPSX_OK; rows--, mpsx_cpu_walk_next(&row)) {
        mpsx_cpu_indices own = indices_along(&along, row.offsets[0], row.rank);
        mpsx_cpu_report_indices(&own, context);
    }
}

/* A stable counting sort: index j is at positions order[ends[j - 1]] to order[ends[j] - 1]. `ends`
 * has room for an element -1. */
static void sort_indices(const mpsx_cpu_indices *indices, int64_t *ends, int64_t *order,
                         int64_t *values) {
    mpsx_cpu_load_indices(values, indices, 0, indices->count);
    memset(ends - 1, 0, (size_t)(indices->length + 1) * sizeof *ends);
    for (int64_t position = 0; position < indices->count; position++) {
        ends[values[position]]++;
    }
    /* Indices out of range, which are -1, sort first and belong to nothing. */
    for (int64_t index = -1, total = 0; index < indices->length; index++) {
        int64_t count = ends[index];
        ends[index] = total;
        total += count;
    }
    for (int64_t position = 0; position < indices->count; position++) {
        order[ends[values[position]]++] = position;
    }
}

static void sum_within_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                           int64_t count) {
    const mpsx_cpu_index_job *job = argument;
    mpsx_cpu_line source = mpsx_cpu_view_row(&job->source, row->offsets[1]);
    mpsx_cpu_line whole = mpsx_cpu_view_row(&job->out, row->offsets[0]);
    whole.stride = job->indexed_stride;
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        float sums[MPSX_CPU_CHUNK];
        if (job->accumulate) {
            mpsx_cpu_load_floats(sums, &out, length);
        }
        for (int64_t at = 0; at < length; at++) {
            double sum = job->accumulate ? sums[at] : 0;
            for (int64_t next = job->ends[start + at - 1]; next < job->ends[start + at]; next++) {
                sum += mpsx_cpu_float_at(&source, source.first + job->order[next] * source.stride);
            }
            sums[at] = (float)sum;
        }
        mpsx_cpu_store_floats(&out, sums, length);
    }
}

static void sum_rows(const void *argument, const mpsx_cpu_walk *row, int64_t start, int64_t count) {
    const mpsx_cpu_index_job *job = argument;
    int64_t index = row->position[job->axis], source_stride = job->source.strides[job->axis];
    mpsx_cpu_line whole =
        mpsx_cpu_view_row(&job->out, row->offsets[0] + index * job->indexed_stride);
    mpsx_cpu_line first = mpsx_cpu_view_row(&job->source, row->offsets[1] - index * source_stride);
    if (job->ends[index - 1] == job->ends[index]) {
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        mpsx_cpu_clear_line(&out, job->accumulate ? 0 : count);
        return;
    }
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_accumulator sums;
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        float buffer[MPSX_CPU_CHUNK];
        mpsx_cpu_accumulator_start(&sums, MPSX_REDUCE_SUM, MPSX_FLOAT32, length);
        for (int64_t next = job->ends[index - 1]; next < job->ends[index]; next++) {
            mpsx_cpu_line source = mpsx_cpu_line_from(first, start);
            source.first += job->order[next] * source_stride;
            mpsx_cpu_accumulator_add(&sums, mpsx_cpu_read_floats(&source, length, buffer), length);
        }
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        if (job->accumulate) {
            mpsx_cpu_accumulator_add(&sums, mpsx_cpu_read_floats(&out, length, buffer), length);
        }
        mpsx_cpu_store_floats(&out, (float *)mpsx_cpu_accumulator_finish(&sums), length);
    }
}

void mpsx_cpu_run_gather_gradient(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_index_job job;
    mpsx_cpu_start_index_job(&job, &step->command->index, true);
    int64_t length = job.indices.length, count = job.indices.count;
    if (!mpsx_cpu_reserve(context, (1 + length + 2 * count) * (int64_t)sizeof(int64_t))) {
        return;
    }
    int64_t *ends = (int64_t *)context->shared + 1, *order = ends + length;
    sort_indices(&job.indices, ends, order, order + count);
    job.ends = ends;
    job.order = order;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.out, &job.source}, 2,
                      job.element_cost * (1 + (double)count / (double)length),
                      job.is_last_axis ? sum_within_row : sum_rows, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}
