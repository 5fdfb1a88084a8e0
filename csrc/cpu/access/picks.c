/* One array is indexed, and the other lists what is picked. Tiles cover the last two axes of the
 * list, after a short last axis whose elements share an index has become part of each unit. */
#include "cpu/access/picks.h"

#define TILE_UNITS 2048
#define TILE_BYTES (32 << 10)
/* Longer rows that share an index are copied as lines. */
#define LONG_ROW 16
#define LONG_ROW_BYTES 256
#define FEWEST_IN_A_LOOP 8
#define UNIT_COST 1.0
#define LINE_COST 15.0
#define SMALLEST_SHARE_COST 20e3
#define MOST_AXES (MPSX_MAX_RANK + 2)

enum { LISTED, INDEXED, INDICES };

typedef struct {
    const mpsx_view *views[3];
    bool scatters, copies_lines, outgrows_cache;
    int32_t rank, axis;
    int64_t unit; /* in bytes */
    int64_t length, wrap, indexed_stride;
    /* The indexed array's stride on `axis` is 0 here. */
    int64_t shape[MOST_AXES], strides[3][MOST_AXES];
    int64_t extents[MOST_AXES], grid[MOST_AXES];
    /* The last of repeats must win, so a scatter's task meets every index, in order. It writes only
     * to its own share of the indexed axis. */
    int64_t shares;
    atomic_bool *any_invalid;
} pick_job;

/* Strides are in bytes, but for those of the indices. */
typedef struct {
    char *listed, *indexed;
    const int64_t *indices;
    int64_t lines, count, line_strides[3], strides[3];
    int64_t first, share; /* of the indexed axis */
} tile;

/* Returns -1 for one that is out of range. */
static inline int64_t checked(const pick_job *job, int64_t index) {
    index += index < 0 ? job->wrap : 0;
    if (__builtin_expect((uint64_t)index < (uint64_t)job->length, 1)) {
        return index;
    }
    atomic_store_explicit(job->any_invalid, true, memory_order_relaxed);
    return -1;
}

/* For units of `piece` bytes, or with `is_ragged`, of at least as many. */
static inline __attribute__((always_inline)) void
move_units_in(size_t piece, bool is_ragged, bool scatters, const pick_job *job, tile at) {
    int64_t last = is_ragged ? job->unit - (int64_t)piece : 0, length = job->length;
    int64_t indexed_stride = job->indexed_stride * mpsx_item_size(job->views[INDEXED]->dtype);
    for (int64_t line = 0; line < at.lines; line++) {
        char *listed = at.listed + line * at.line_strides[LISTED];
        char *indexed = at.indexed + line * at.line_strides[INDEXED];
        const int64_t *next = at.indices + line * at.line_strides[INDICES];
        for (int64_t left = at.count; left > 0; left--, listed += at.strides[LISTED],
                     indexed += at.strides[INDEXED], next += at.strides[INDICES]) {
            /* Another thread may be changing it, so it is read just once. */
            int64_t index = *(const volatile int64_t *)next;
            if (__builtin_expect((uint64_t)index >= (uint64_t)length, 0) &&
                (index = checked(job, index)) < 0) {
                memset(listed, 0, scatters ? 0 : (size_t)last + piece);
                continue;
            }
            if (scatters && (uint64_t)(index - at.first) >= (uint64_t)at.share) {
                continue;
            }
            char *picked = indexed + index * indexed_stride;
            char *to = scatters ? picked : listed, *from = scatters ? listed : picked;
            for (int64_t done = 0; done < last; done += (int64_t)piece) {
                memcpy(to + done, from + done, piece);
                __asm__("" : "+r"(done)); /* or the compiler makes a call of this loop */
            }
            memcpy(to + last, from + last, piece);
        }
    }
}

/* The same for a gather within contiguous rows, whose loop needs only one counter. */
static inline __attribute__((always_inline)) void gather_in_rows(size_t unit, const pick_job *job,
                                                                 tile at) {
    uint64_t length = (uint64_t)job->length;
    for (int64_t line = 0; line < at.lines; line++) {
        char *to = at.listed + line * at.line_strides[LISTED];
        const char *from = at.indexed + line * at.line_strides[INDEXED];
        const volatile int64_t *indices = at.indices + line * at.line_strides[INDICES];
#pragma GCC unroll 4
        for (int64_t i = 0; i < at.count; i++) {
            int64_t index = indices[i];
            if (__builtin_expect((uint64_t)index >= length, 0) &&
                (index = checked(job, index)) < 0) {
                memset(to + (size_t)i * unit, 0, unit);
            } else {
                memcpy(to + (size_t)i * unit, from + (size_t)index * unit, unit);
            }
        }
    }
}

static bool gathers_in_rows(const pick_job *job, const tile *at) {
    return !job->scatters && at->strides[LISTED] == job->unit && at->strides[INDEXED] == 0 &&
           at->strides[INDICES] == 1 &&
           job->indexed_stride * mpsx_item_size(job->views[INDEXED]->dtype) == job->unit;
}

typedef void tile_mover(const pick_job *job, const tile *at);

#define DEFINE_MOVER(name, piece, is_ragged)                                                       \
    static void name(const pick_job *job, const tile *at) {                                        \
        !is_ragged &&gathers_in_rows(job, at) ? gather_in_rows(piece, job, *at)                    \
        : job->scatters                       ? move_units_in(piece, is_ragged, true, job, *at)    \
                                              : move_units_in(piece, is_ragged, false, job, *at);  \
    }
DEFINE_MOVER(move_1, 1, false)
DEFINE_MOVER(move_2, 2, false)
DEFINE_MOVER(move_4, 4, false)
DEFINE_MOVER(move_8, 8, false)
DEFINE_MOVER(move_16, 16, false)
DEFINE_MOVER(move_over_2, 2, true)
DEFINE_MOVER(move_over_4, 4, true)
DEFINE_MOVER(move_over_8, 8, true)
DEFINE_MOVER(move_over_16, 16, true)

static tile_mover *mover_for(int64_t unit) {
    static tile_mover *const exact[] = {move_1, move_2, move_4, move_8, move_16};
    static tile_mover *const ragged[] = {NULL, move_over_2, move_over_4, move_over_8, move_over_16};
    int64_t shift = mpsx_min(63 - __builtin_clzll((uint64_t)unit), 4);
    return unit == 1 << shift ? exact[shift] : ragged[shift];
}

/* Each line has one index. */
static void copy_lines(const pick_job *job, const tile *at, const int64_t *offsets) {
    int32_t last = job->rank - 1;
    mpsx_cpu_line listed = mpsx_cpu_view_row(job->views[LISTED], offsets[LISTED]);
    mpsx_cpu_line indexed = mpsx_cpu_view_row(job->views[INDEXED], 0);
    listed.bypasses_cache = job->outgrows_cache;
    listed.stride = job->strides[LISTED][last];
    indexed.stride = job->strides[INDEXED][last];
    for (int64_t line = 0; line < at->lines;
         line++, listed.first += job->strides[LISTED][last - 1]) {
        int64_t index = checked(job, at->indices[line * at->line_strides[INDICES]]);
        indexed.first =
            offsets[INDEXED] + line * job->strides[INDEXED][last - 1] + index * job->indexed_stride;
        if (job->scatters) {
            if (index >= at->first && index < at->first + at->share) {
                mpsx_cpu_copy_line(&indexed, &listed, at->count);
            }
        } else if (index < 0) {
            mpsx_cpu_clear_line(&listed, at->count);
        } else {
            int64_t ahead = mpsx_min(line + MPSX_CPU_PREFETCH_ROWS, at->lines - 1);
            int64_t upcoming = checked(job, at->indices[ahead * at->line_strides[INDICES]]);
            mpsx_cpu_copy_before(&listed, &indexed, at->count,
                                 (mpsx_max(upcoming, 0) - index) * job->indexed_stride);
        }
    }
}

/* Indices of fewer than 64 bits are widened into `buffer`, without their repeats. */
static void find_indices(tile *at, const mpsx_view *view, int64_t offset, int64_t *buffer) {
    if (mpsx_bits(view->dtype) == 64) {
        at->indices = (const int64_t *)mpsx_view_address(view) + offset;
        return;
    }
    int64_t *line_stride = &at->line_strides[INDICES], *stride = &at->strides[INDICES];
    mpsx_cpu_line line = {mpsx_view_address(view), offset, *stride, view->dtype, false};
    int64_t lines = *line_stride ? at->lines : 1;
    at->indices = buffer;
    if (*stride == 0) {
        line.stride = *line_stride;
        mpsx_cpu_load_integers(buffer, &line, lines);
        *line_stride = lines > 1;
        return;
    }
    for (int64_t i = 0; i < lines; i++, line.first += *line_stride) {
        mpsx_cpu_load_integers(buffer + i * at->count, &line, at->count);
    }
    *line_stride = lines > 1 ? at->count : 0;
    *stride = 1;
}

static void move_tile(const pick_job *job, const int64_t *position, int64_t share,
                      int64_t *buffer) {
    int64_t offsets[3] = {0};
    for (int32_t axis = 0; axis < job->rank; axis++) {
        for (int32_t view = 0; view < 3; view++) {
            offsets[view] += position[axis] * job->extents[axis] * job->strides[view][axis];
        }
    }
    int32_t outer = job->rank - 2, inner = job->rank - 1;
    int64_t counts[2], size = mpsx_item_size(job->views[LISTED]->dtype);
    for (int32_t axis = outer; axis <= inner; axis++) {
        counts[axis - outer] =
            mpsx_min(job->extents[axis], job->shape[axis] - position[axis] * job->extents[axis]);
    }
    bool swaps = !job->copies_lines && counts[1] < mpsx_min(FEWEST_IN_A_LOOP, counts[0]);
    tile at = {
        .listed = mpsx_view_address(job->views[LISTED]) + offsets[LISTED] * size,
        .indexed = mpsx_view_address(job->views[INDEXED]) + offsets[INDEXED] * size,
        .lines = counts[swaps],
        .count = counts[!swaps],
        .first = job->length * share / job->shares,
    };
    at.share = job->length * (share + 1) / job->shares - at.first;
    for (int32_t view = 0; view < 3; view++) {
        at.line_strides[view] = job->strides[view][outer + swaps] * (view == INDICES ? 1 : size);
        at.strides[view] = job->strides[view][inner - swaps] * (view == INDICES ? 1 : size);
    }
    find_indices(&at, job->views[INDICES], offsets[INDICES], buffer);
    job->copies_lines ? copy_lines(job, &at, offsets) : mover_for(job->unit)(job, &at);
}

static void move_tiles(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const pick_job *job = argument;
    int32_t axis = job->axis;
    for (; begin < end; begin++) {
        int64_t position[MOST_AXES], number = begin / job->shares;
        for (int32_t each = job->rank - 1; each >= 0; number /= job->grid[each--]) {
            position[each] = number % job->grid[each];
        }
        do {
            move_tile(job, position, begin % job->shares, scratch);
        } while (job->scatters && ++position[axis] * job->extents[axis] < job->shape[axis]);
    }
    if (job->outgrows_cache) {
        mpsx_cpu_finish_streaming();
    }
}

/* A first axis of length 1 is added, so that there are always two. */
static void list_axes(pick_job *job, const mpsx_index_command *command, bool are_along) {
    const mpsx_view *listed = job->views[LISTED], *indexed = job->views[INDEXED];
    job->rank = listed->rank + 1;
    job->axis = command->axis + 1;
    job->shape[0] = 1;
    job->strides[LISTED][0] = job->strides[INDEXED][0] = job->strides[INDICES][0] = 0;
    for (int32_t axis = 0; axis < listed->rank; axis++) {
        bool is_indexed = axis == command->axis;
        job->shape[axis + 1] = listed->shape[axis];
        job->strides[LISTED][axis + 1] = listed->strides[axis];
        job->strides[INDEXED][axis + 1] = is_indexed ? 0 : indexed->strides[axis];
        job->strides[INDICES][axis + 1] =
            are_along ? command->indices.strides[axis] : is_indexed * command->indices.strides[0];
    }
}

static void choose_units(pick_job *job) {
    const mpsx_view *listed = job->views[LISTED];
    int32_t last = job->rank - 1;
    int64_t length = job->shape[last];
    bool shares_index = last != job->axis && job->strides[INDICES][last] == 0;
    bool is_adjacent = job->strides[LISTED][last] == 1 && job->strides[INDEXED][last] == 1;
    job->unit = mpsx_item_size(listed->dtype);
    job->copies_lines =
        shares_index && (is_adjacent ? length * job->unit >= LONG_ROW_BYTES : length >= LONG_ROW);
    job->copies_lines |= listed->dtype != job->views[INDEXED]->dtype;
    job->outgrows_cache = job->copies_lines && !job->scatters && mpsx_cpu_outgrows_cache(listed);
    if (job->copies_lines && !shares_index) {
        /* Only lines are converted, so each element becomes one. */
        job->shape[job->rank] = 1;
        job->strides[LISTED][job->rank] = job->strides[INDEXED][job->rank] = 1;
        job->strides[INDICES][job->rank++] = 0;
    } else if (shares_index && is_adjacent && !job->copies_lines) {
        job->unit *= length;
        job->rank--;
    }
}

/* Returns the cost of a task. */
static double cut_into_tiles(pick_job *job, int64_t threads) {
    int32_t last = job->rank - 1;
    int64_t room = mpsx_min(TILE_BYTES / job->unit, job->copies_lines ? INT64_MAX : TILE_UNITS);
    for (int32_t axis = last; axis >= 0; axis--) {
        int64_t extent = job->extents[axis] =
            axis < last - 1 ? 1 : mpsx_min(job->shape[axis], room);
        room = mpsx_max(room / extent, job->outgrows_cache ? 8 * MPSX_CPU_PREFETCH_ROWS : 1);
        job->grid[axis] = mpsx_divide_up(job->shape[axis], extent);
    }
    bool are_adjacent = !job->copies_lines || job->strides[INDEXED][last] == 1;
    double each = (are_adjacent ? MPSX_CPU_BYTE_COST * (double)job->unit : UNIT_COST) +
                  (job->copies_lines ? LINE_COST / (double)job->extents[last] : UNIT_COST);
    double cost = each * (double)(job->extents[last] * job->extents[last - 1]);
    if (job->scatters) {
        cost *= (double)job->grid[job->axis];
        job->grid[job->axis] = 1;
        job->shares = mpsx_min(threads / mpsx_shape_size(job->rank, job->grid),
                               (int64_t)(cost / SMALLEST_SHARE_COST));
        job->shares = mpsx_max(job->shares, 1);
    }
    return cost / (double)job->shares;
}

static void report_first_invalid(const pick_job *job, mpsx_cpu_context *context) {
    const mpsx_view *view = job->views[INDICES];
    mpsx_cpu_walk row;
    mpsx_cpu_walk_start(&row, view->rank - 1, view->shape, 1, &view->strides, 0);
    for (int64_t rows = mpsx_shape_size(view->rank - 1, view->shape);
         rows > 0 && context->outcome->status == MPSX_OK; rows--, mpsx_cpu_walk_next(&row)) {
        mpsx_cpu_indices own = {mpsx_cpu_view_row(view, row.offsets[0]), mpsx_cpu_row_length(view),
                                job->length, job->wrap, job->any_invalid};
        mpsx_cpu_report_indices(&own, context);
    }
}

void mpsx_cpu_move_picks(const mpsx_index_command *command, bool scatters, bool are_along,
                         mpsx_cpu_context *context) {
    atomic_bool any_invalid = false;
    pick_job job; /* too large to clear for a small command */
    job.views[LISTED] = scatters ? &command->source : &command->out;
    job.views[INDEXED] = scatters ? &command->out : &command->source;
    job.views[INDICES] = &command->indices;
    job.scatters = scatters;
    job.length = job.views[INDEXED]->shape[command->axis];
    job.wrap = mpsx_is_signed_integer(command->indices.dtype) ? job.length : 0;
    job.indexed_stride = job.views[INDEXED]->strides[command->axis];
    job.shares = 1;
    job.any_invalid = &any_invalid;
    list_axes(&job, command, are_along);
    choose_units(&job);
    double cost = cut_into_tiles(&job, mpsx_cpu_width(context));
    mpsx_cpu_parallel(context, mpsx_shape_size(job.rank, job.grid) * job.shares, cost, move_tiles,
                      &job);
    if (any_invalid) {
        report_first_invalid(&job, context);
    }
}
