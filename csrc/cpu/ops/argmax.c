/* The place of each row's first maximum, or minimum.
 *
 * Rows go in strips of neighbours. Those that are short, or lie side by side, are searched across:
 * an element from each at a time. Others are searched along: first for the piece that has the
 * extreme, and then for its place there. Where there are few strips, they are cut into slices. */
#include <stdlib.h>

#include "cpu/access/block.h"
#include "cpu/ops/step.h"

#define LONG_ROW 24
#define FEWEST_ACROSS 16
#define PIECE_BYTES (16 << 10)
#define PIECE_OF_BOOLS (64 << 10)
#define STRIP_BYTES (32 << 10)
#define MOST_WIDTH 1024
/* So that a place within it has 32 bits. */
#define LONGEST_SLICE (1 << 30)
#define LEAST_SLICE_COST 5e3
#define ROW_COST 10.0
#define ELEMENT_COST 0.1

typedef struct {
    const mpsx_row_command *command;
    mpsx_dtype dtype; /* in which elements are compared */
    bool goes_across;
    mpsx_cpu_strips strips;
    int64_t step, slices; /* `step` elements of each row are read at once */
    /* For each slice of each strip, as wide as a whole one. */
    int64_t *places;
    char *extremes;
} search_job;

typedef struct {
    _Alignas(64) char values[STRIP_BYTES], spare[STRIP_BYTES];
    uint64_t extremes[MOST_WIDTH], recent[MOST_WIDTH];
    int64_t places[MOST_WIDTH];
    int32_t winners[MOST_WIDTH];
} workspace;

/* The part of a strip that has `length` elements of each row, from the source's element `offset`.
 */
typedef struct {
    int64_t offset, width, length;
} strip_part;

static int64_t row_stride(const search_job *job) {
    return job->command->source.strides[job->command->source.rank - 1];
}

/* From element `start` of each row. The terms' rows lie the way that the search goes. */
static mpsx_cpu_terms read_step(const search_job *job, strip_part part, int64_t start,
                                workspace *room) {
    const mpsx_view *source = &job->command->source;
    int64_t extents[2], strides[2], own = !job->goes_across;
    extents[own] = mpsx_min(job->step, part.length - start);
    strides[own] = row_stride(job);
    extents[!own] = part.width;
    strides[!own] = source->strides[job->strips.axis];
    char *address = mpsx_view_address(source) +
                    (part.offset + start * row_stride(job)) * mpsx_item_size(source->dtype);
    if (source->dtype == job->dtype && strides[1] == 1) {
        return (mpsx_cpu_terms){address, job->dtype, extents[0], extents[1], strides[0]};
    }
    mpsx_cpu_read_block(room->values,
                        &(mpsx_cpu_block_view){address, source->dtype, 2, extents, strides},
                        room->spare);
    return (mpsx_cpu_terms){room->values, job->dtype, extents[0], extents[1], extents[1]};
}

/* Updates the extreme of each column, and which row has it. These rows are numbered from `first`.
 */
static void compete(const search_job *job, const mpsx_cpu_terms *terms, int64_t first,
                    workspace *room) {
    if (first == 0) {
        memcpy(room->extremes, terms->values, (size_t)(terms->length * mpsx_item_size(job->dtype)));
        memset(room->winners, 0, (size_t)terms->length * sizeof *room->winners);
    }
    mpsx_cpu_isa.searches[job->dtype].down_columns[job->command->seeks_least](
        room->extremes, room->winners, terms, (int32_t)first);
}

/* Each of these two leaves the rows' extremes and places in the workspace. */
static void search_across(const search_job *job, strip_part part, workspace *room) {
    for (int64_t start = 0; start < part.length; start += job->step) {
        mpsx_cpu_terms terms = read_step(job, part, start, room);
        compete(job, &terms, start, room);
    }
    for (int64_t row = 0; row < part.width; row++) {
        room->places[row] = room->winners[row];
    }
}

static void search_along(const search_job *job, strip_part part, workspace *room) {
    mpsx_reduction reduction = job->command->seeks_least ? MPSX_REDUCE_MIN : MPSX_REDUCE_MAX;
    int64_t size = mpsx_item_size(job->dtype);
    mpsx_cpu_terms pieces = {0};
    for (int64_t start = 0; start < part.length; start += job->step) {
        pieces = read_step(job, part, start, room);
        mpsx_cpu_isa.folds[reduction][job->dtype].rows(room->recent, &pieces);
        compete(job, &(mpsx_cpu_terms){room->recent, job->dtype, 1, part.width, 0}, start, room);
    }
    for (int64_t row = 0; row < part.width; row++) {
        const char *piece = (const char *)pieces.values + row * pieces.stride * size;
        if (part.length > job->step) {
            int64_t offset = part.offset + row * job->command->source.strides[job->strips.axis];
            pieces = read_step(job, (strip_part){offset, 1, part.length}, room->winners[row], room);
            piece = pieces.values;
        }
        room->places[row] =
            room->winners[row] + mpsx_cpu_isa.searches[job->dtype].find(
                                     piece, pieces.length, (char *)room->extremes + row * size);
    }
}

/* Nothing beats a true, or for argmin a false, so a row ends at its first. */
static void search_bools_along(const search_job *job, strip_part part, workspace *room) {
    const bool wanted = !job->command->seeks_least;
    uint8_t *extremes = (uint8_t *)room->extremes;
    int64_t *found = (int64_t *)room->recent, left = part.width;
    memset(extremes, !wanted, (size_t)part.width);
    memset(room->places, 0, (size_t)part.width * sizeof *room->places);
    for (int64_t start = 0; start < part.length && left > 0; start += job->step) {
        mpsx_cpu_terms terms = read_step(job, part, start, room);
        mpsx_cpu_isa.find_truths(found, &terms, wanted);
        for (int64_t row = 0; row < part.width; row++) {
            if (extremes[row] != wanted && found[row] < terms.length) {
                extremes[row] = wanted;
                room->places[row] = start + found[row];
                left--;
            }
        }
    }
}

static void store_places(const search_job *job, const mpsx_cpu_walk *strip, const workspace *room) {
    mpsx_cpu_line out = mpsx_cpu_view_line(&job->command->out, strip->offsets[1], job->strips.axis);
    mpsx_cpu_store_integers(&out, room->places, mpsx_cpu_strip_width(&job->strips, strip));
}

static void search_slices(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const search_job *job = argument;
    workspace *room = scratch;
    int64_t length = mpsx_cpu_row_length(&job->command->source), size = mpsx_item_size(job->dtype);
    for (int64_t item = begin; item < end; item++) {
        mpsx_cpu_walk strip;
        mpsx_cpu_walk_strips(&strip, &job->strips, item / job->slices);
        int64_t slice = item % job->slices, start = length * slice / job->slices;
        strip_part part = {strip.offsets[0] + start * row_stride(job),
                           mpsx_cpu_strip_width(&job->strips, &strip),
                           length * (slice + 1) / job->slices - start};
        if (job->goes_across) {
            search_across(job, part, room);
        } else {
            (job->dtype == MPSX_BOOL ? search_bools_along : search_along)(job, part, room);
        }
        if (job->slices == 1) {
            store_places(job, &strip, room);
            continue;
        }
        memcpy(job->extremes + item * job->strips.width * size, room->extremes,
               (size_t)(part.width * size));
        for (int64_t row = 0; row < part.width; row++) {
            job->places[item * job->strips.width + row] = start + room->places[row];
        }
    }
}

static void join_slices(const search_job *job, workspace *room) {
    mpsx_cpu_walk strip;
    mpsx_cpu_walk_strips(&strip, &job->strips, 0);
    for (int64_t i = 0; i < job->strips.count; i++, mpsx_cpu_walk_next(&strip)) {
        int64_t stride = job->strips.width, first = i * job->slices * stride;
        mpsx_cpu_terms extremes = {job->extremes + first * mpsx_item_size(job->dtype), job->dtype,
                                   job->slices, mpsx_cpu_strip_width(&job->strips, &strip), stride};
        compete(job, &extremes, 0, room);
        for (int64_t row = 0; row < extremes.length; row++) {
            room->places[row] = job->places[first + room->winners[row] * stride + row];
        }
        store_places(job, &strip, room);
    }
}

/* The densest of the other axes, preferring those that are long enough to search across. */
static int32_t choose_axis(const mpsx_view *source) {
    int32_t best = 0;
    for (int32_t axis = 1; axis < source->rank - 1; axis++) {
        bool is_long =
            source->shape[axis] >= FEWEST_ACROSS || mpsx_cpu_row_length(source) >= LONG_ROW;
        bool was_long =
            source->shape[best] >= FEWEST_ACROSS || mpsx_cpu_row_length(source) >= LONG_ROW;
        bool is_denser = llabs(source->strides[axis]) < llabs(source->strides[best]);
        best = (is_long == was_long ? is_denser : is_long) ? axis : best;
    }
    return best;
}

static void choose_strips(search_job *job, int64_t threads) {
    const mpsx_view *source = &job->command->source;
    int32_t axis = choose_axis(source);
    int64_t length = mpsx_cpu_row_length(source), neighbours = source->shape[axis];
    int64_t size = mpsx_item_size(job->dtype), capacity = STRIP_BYTES / size;
    bool lie_side_by_side = neighbours > 1 && llabs(source->strides[axis]) < llabs(row_stride(job));
    job->goes_across = neighbours >= FEWEST_ACROSS && (lie_side_by_side || length < LONG_ROW);
    /* Such rows are read once and where they lie, so a piece need fit in no cache. */
    bool is_read_once = job->dtype == MPSX_BOOL && !job->goes_across && row_stride(job) == 1;
    int64_t piece = is_read_once ? PIECE_OF_BOOLS : PIECE_BYTES / size;
    int64_t width = lie_side_by_side ? MOST_WIDTH : mpsx_max(piece / length, 1);
    if (job->goes_across) {
        int64_t share = mpsx_shape_size(source->rank - 1, source->shape) / threads;
        width = mpsx_min(width, mpsx_max(share, MOST_WIDTH / 4)) & -FEWEST_ACROSS;
    }
    width = mpsx_min(mpsx_min(width, MOST_WIDTH), neighbours);
    job->step = is_read_once ? piece : mpsx_min(capacity / width, piece);
    mpsx_cpu_cut_strips(&job->strips, source, &job->command->out, axis, width);
}

void mpsx_cpu_run_argmax(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_row_command *command = &step->command->row;
    search_job job;
    job.command = command;
    job.dtype = mpsx_cpu_working_dtype(command->source.dtype);
    int64_t length = mpsx_cpu_row_length(&command->source), threads = mpsx_cpu_width(context);
    choose_strips(&job, threads);
    double cost = (double)job.strips.width * (ROW_COST + ELEMENT_COST * (double)length);
    job.slices = mpsx_min(threads / job.strips.count, (int64_t)(cost / LEAST_SLICE_COST));
    job.slices = mpsx_max(mpsx_min(job.slices, length), mpsx_divide_up(length, LONGEST_SLICE));
    int64_t items = job.strips.count * job.slices, candidates = items * job.strips.width;
    if (job.slices > 1) {
        if (!mpsx_cpu_reserve(context, 2 * candidates * (int64_t)sizeof *job.places)) {
            return;
        }
        job.places = (int64_t *)context->shared;
        job.extremes = (char *)(job.places + candidates);
    }
    mpsx_cpu_parallel(context, items, cost / (double)job.slices, search_slices, &job);
    if (job.slices > 1) {
        join_slices(&job, context->scratch);
    }
}
