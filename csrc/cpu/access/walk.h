/* A walk steps through the positions of several views together, in C order. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/system.h"
#include "cpu/base/context.h"

#define MPSX_CPU_WALK_VIEWS 4

/* A line: elements that are evenly spaced in memory. */
typedef struct {
    char *address;
    int64_t first, stride; /* in elements, since the first may be a nibble */
    mpsx_dtype dtype;
    bool bypasses_cache; /* when it is written; see mpsx_cpu_out_piece */
} mpsx_cpu_line;

/* For a dtype of 8 bits or more. */
static inline char *mpsx_cpu_line_address(const mpsx_cpu_line *line) {
    return line->address + line->first * mpsx_item_size(line->dtype);
}

static inline mpsx_cpu_line mpsx_cpu_line_from(mpsx_cpu_line line, int64_t index) {
    line.first += index * line.stride;
    return line;
}

/* Runs along `axis` from the element at `offset`. */
static inline mpsx_cpu_line mpsx_cpu_view_line(const mpsx_view *view, int64_t offset,
                                               int32_t axis) {
    int64_t stride = view->shape[axis] == 1 ? 1 : view->strides[axis];
    return (mpsx_cpu_line){mpsx_view_address(view), offset, stride, view->dtype, false};
}

static inline mpsx_cpu_line mpsx_cpu_view_row(const mpsx_view *view, int64_t offset) {
    return mpsx_cpu_view_line(view, offset, view->rank - 1);
}

/* The row that begins at `offset`, from its element `start`. */
static inline mpsx_cpu_line mpsx_cpu_row_from(const mpsx_view *view, int64_t offset,
                                              int64_t start) {
    return mpsx_cpu_line_from(mpsx_cpu_view_row(view, offset), start);
}

static inline int64_t mpsx_cpu_row_length(const mpsx_view *view) {
    return view->shape[view->rank - 1];
}

typedef struct {
    int32_t rank, count;
    /* The first view has contiguous rows and exceeds the cache. Only mpsx_cpu_for_rows sets it. */
    bool outgrows_cache;
    const int64_t *shape;
    const int64_t *strides[MPSX_CPU_WALK_VIEWS];
    int64_t offsets[MPSX_CPU_WALK_VIEWS]; /* in elements */
    int64_t position[MPSX_MAX_RANK];
} mpsx_cpu_walk;

/* Starts at the position numbered `index`, with `count` sets of strides. */
static inline void mpsx_cpu_walk_start(mpsx_cpu_walk *walk, int32_t rank, const int64_t *shape,
                                       int32_t count, const int64_t *const *strides,
                                       int64_t index) {
    walk->rank = rank;
    walk->count = count;
    walk->shape = shape;
    for (int32_t view = 0; view < count; view++) {
        walk->strides[view] = strides[view];
        walk->offsets[view] = 0;
    }
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        bool is_within = index < shape[axis];
        walk->position[axis] = is_within ? index : index % shape[axis];
        index = is_within ? 0 : index / shape[axis];
        for (int32_t view = 0; view < count; view++) {
            walk->offsets[view] += walk->position[axis] * strides[view][axis];
        }
    }
}

static inline void mpsx_cpu_walk_next(mpsx_cpu_walk *walk) {
    for (int32_t axis = walk->rank - 1; axis >= 0; axis--) {
        bool wraps = walk->position[axis] + 1 == walk->shape[axis];
        int64_t change = wraps ? -walk->position[axis] : 1;
        walk->position[axis] += change;
        for (int32_t view = 0; view < walk->count; view++) {
            walk->offsets[view] += change * walk->strides[view][axis];
        }
        if (!wraps) {
            return;
        }
    }
}

/* The long axis on which the elements lie closest together, preferring the last. */
int32_t mpsx_cpu_densest_axis(const mpsx_view *view);

/* Rows that are short, or that lie side by side, are best worked on in strips: some neighbours on
 * one other axis at a time, an element from each. */
typedef struct {
    int32_t axis, rank;
    int64_t width, neighbours, count;
    /* For a walk over the strips, in the source and in the result. */
    int64_t shape[MPSX_MAX_RANK], strides[2][MPSX_MAX_RANK];
} mpsx_cpu_strips;

/* Returns false if the source's rows are better taken one by one, which those of at least
 * `long_row` elements are, unless they lie side by side. */
bool mpsx_cpu_find_strips(mpsx_cpu_strips *strips, const mpsx_view *source, const mpsx_view *out,
                          int64_t long_row, int64_t most_width, const mpsx_cpu_context *context);

void mpsx_cpu_cut_strips(mpsx_cpu_strips *strips, const mpsx_view *source, const mpsx_view *out,
                         int32_t across, int64_t width);

static inline void mpsx_cpu_walk_strips(mpsx_cpu_walk *walk, const mpsx_cpu_strips *strips,
                                        int64_t first) {
    mpsx_cpu_walk_start(walk, strips->rank, strips->shape, 2,
                        (const int64_t *[]){strips->strides[0], strips->strides[1]}, first);
}

static inline int64_t mpsx_cpu_strip_width(const mpsx_cpu_strips *strips,
                                           const mpsx_cpu_walk *walk) {
    return mpsx_min(strips->width,
                    strips->neighbours - walk->position[strips->axis] * strips->width);
}

/* Does `count` elements of the walk's row, from `start`, which is even. */
typedef void mpsx_cpu_row_task(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                               int64_t count);

/* The piece of the first view, for a task that only writes it. A view that outgrows the cache is
 * written with streaming stores, which saves reading each cache line first. */
static inline mpsx_cpu_line mpsx_cpu_out_piece(const mpsx_view *out, const mpsx_cpu_walk *row,
                                               int64_t start) {
    mpsx_cpu_line line = mpsx_cpu_row_from(out, row->offsets[0], start);
    line.bypasses_cache = row->outgrows_cache;
    return line;
}

/* Ends a task that has made streaming stores, which atomics do not order. */
static inline void mpsx_cpu_finish_streaming(void) {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

/* Whether it exceeds the cache, in contiguous rows that are long enough for streaming stores. */
bool mpsx_cpu_outgrows_cache(const mpsx_view *view);

/* Splits views of one shape into pieces of rows, and runs the task on them in parallel. */
void mpsx_cpu_for_rows(const mpsx_cpu_context *context, const mpsx_view *const *views,
                       int32_t view_count, double element_cost, mpsx_cpu_row_task *task,
                       const void *argument);
