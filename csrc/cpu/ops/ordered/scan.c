/* Running sums and products. Totals are doubles, or 64-bit integers. A strip is some neighbouring
 * rows, and a tile some steps along them. */
#include <stdlib.h>

#include "cpu/access/line.h"
#include "cpu/access/walk.h"
#include "cpu/ops/step.h"

#define TILE 2048
#define WIDEST_STRIP 1024
#define SMALLEST_STRIP 256
/* From this many rows side by side, a loop runs across them. */
#define FEWEST_ACROSS 4
#define SMALLEST_PIECE 16384
#define ELEMENT_COST 1.0

typedef union {
    double real;
    uint64_t integer;
} total;

typedef struct {
    const mpsx_scan_command *command;
    mpsx_cpu_strips strips;
    bool runs_across;
    int64_t length;
    /* With fewer strips than threads, each is cut into pieces, whose sums are found first. */
    int64_t pieces;
    total *sums;
    bool only_sums;
} scan_job;

/* Loops take a tile as lines, which run across the strip or along it. */
typedef struct {
    char *address;
    mpsx_dtype dtype;
    int64_t line_stride, stride;
} tile;

static bool is_plain(mpsx_dtype dtype) {
    return dtype == MPSX_FLOAT32 || mpsx_bits(dtype) == 64;
}

static mpsx_cpu_line line_of(void *address, mpsx_dtype dtype) {
    return (mpsx_cpu_line){.address = address, .stride = 1, .dtype = dtype};
}

static void move_tile(tile to, tile from, int64_t lines, int64_t count) {
    mpsx_cpu_isa.move_plane(to.address, from.address,
                            &(mpsx_cpu_plane){mpsx_item_size(to.dtype), lines, count,
                                              to.line_stride, to.stride, from.line_stride,
                                              from.stride});
}

static bool is_dense(tile own, int64_t lines, int64_t count) {
    return own.stride == 1 && (lines == 1 || own.line_stride == count);
}

static void load_tile(void *values, tile source, int64_t lines, int64_t count, char *spare) {
    if (!is_dense(source, lines, count)) {
        move_tile((tile){spare, source.dtype, count, 1}, source, lines, count);
        source.address = spare;
    }
    mpsx_cpu_line line = line_of(source.address, source.dtype);
    mpsx_is_float(source.dtype) ? mpsx_cpu_load_floats(values, &line, lines * count)
                                : mpsx_cpu_load_integers(values, &line, lines * count);
}

static void store_tile(tile out, const void *values, int64_t lines, int64_t count, char *spare) {
    bool is_direct = is_dense(out, lines, count);
    mpsx_cpu_line line = line_of(is_direct ? out.address : spare, out.dtype);
    mpsx_is_float(out.dtype) ? mpsx_cpu_store_floats(&line, values, lines * count)
                             : mpsx_cpu_store_integers(&line, values, lines * count);
    if (!is_direct) {
        move_tile(out, (tile){spare, out.dtype, count, 1}, lines, count);
    }
}

#define FOR_LINES(Element)                                                                         \
    Element *to = (Element *)results.address;                                                      \
    const Element *from = (const Element *)values.address;                                         \
    for (int64_t line = 0; line < lines;                                                           \
         line++, to += results.line_stride, from += values.line_stride)

#define ADVANCE(Element, member, operator)                                                         \
    FOR_LINES(Element) {                                                                           \
        if (runs_across) {                                                                         \
            for (int64_t at = 0; at < count; at++) {                                               \
                to[at * results.stride] = totals[at].member operator from[at * values.stride];     \
            }                                                                                      \
            continue;                                                                              \
        }                                                                                          \
        total running = totals[line];                                                              \
        for (int64_t at = 0; at < count; at++) {                                                   \
            to[at * results.stride] = running.member operator from[at * values.stride];            \
        }                                                                                          \
        totals[line] = running;                                                                    \
    }

/* Several sums along a line need not wait for one another. */
#define ADD_UP(Element, member)                                                                    \
    FOR_LINES(Element) {                                                                           \
        int64_t at = 0;                                                                            \
        for (; !runs_across && at + 4 <= count; at += 4) {                                         \
            total a = {.member = from[at * values.stride]};                                        \
            total b = {.member = from[(at + 1) * values.stride]};                                  \
            totals[line].member += (a.member + from[(at + 2) * values.stride]) +                   \
                                   (b.member + from[(at + 3) * values.stride]);                    \
        }                                                                                          \
        for (; at < count; at++) {                                                                 \
            totals[runs_across ? at : line].member += from[at * values.stride];                    \
        }                                                                                          \
    }

static void advance(const scan_job *job, total *restrict totals, tile results, tile values,
                    int64_t lines, int64_t count) {
    bool runs_across = job->runs_across, multiplies = job->command->multiplies;
    bool are_floats = mpsx_is_float(results.dtype);
    if (job->only_sums && are_floats) {
        ADD_UP(float, real)
    } else if (job->only_sums) {
        ADD_UP(uint64_t, integer)
    } else if (are_floats && multiplies) {
        ADVANCE(float, real, *=)
    } else if (are_floats) {
        ADVANCE(float, real, +=)
    } else if (multiplies) {
        ADVANCE(uint64_t, integer, *=)
    } else {
        ADVANCE(uint64_t, integer, +=)
    }
}

static tile tile_at(const scan_job *job, const mpsx_view *view, int64_t offset, int64_t step) {
    int64_t along = view->strides[view->rank - 1], across = view->strides[job->strips.axis];
    return (tile){mpsx_view_address(view) + (offset + step * along) * mpsx_item_size(view->dtype),
                  view->dtype, job->runs_across ? along : across,
                  job->runs_across ? across : along};
}

static void scan_tile(const scan_job *job, total *totals, tile out, tile source, int64_t lines,
                      int64_t count) {
    _Alignas(64) char buffers[2][TILE * sizeof(total)];
    tile values = source, results = out;
    if (!is_plain(source.dtype)) {
        values = (tile){buffers[0], source.dtype, count, 1};
        load_tile(values.address, source, lines, count, buffers[1]);
    }
    if (!is_plain(out.dtype)) {
        results = (tile){buffers[1], out.dtype, count, 1};
    }
    advance(job, totals, results, values, lines, count);
    if (!is_plain(out.dtype) && !job->only_sums) {
        store_tile(out, results.address, lines, count, buffers[0]);
    }
}

static void start_totals(const scan_job *job, total *totals, int64_t width, int64_t piece,
                         int64_t earlier_pieces) {
    bool are_floats = mpsx_is_float(job->command->out.dtype), multiplies = job->command->multiplies;
    /* Only the negative zero changes nothing when it is added. */
    total initial =
        are_floats ? (total){.real = multiplies ? 1 : -0.0} : (total){.integer = multiplies};
    for (int64_t row = 0; row < width; row++) {
        totals[row] = initial;
    }
    for (int64_t earlier = piece - earlier_pieces; earlier < piece; earlier++) {
        const total *sums = job->sums + earlier * job->strips.width;
        for (int64_t row = 0; row < width; row++) {
            totals[row] = are_floats ? (total){.real = totals[row].real + sums[row].real}
                                     : (total){.integer = totals[row].integer + sums[row].integer};
        }
    }
}

static void scan_pieces(const void *argument, int64_t piece, int64_t end, void *totals) {
    const scan_job *job = argument;
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    for (mpsx_cpu_walk strip; piece < end; piece++) {
        mpsx_cpu_walk_strips(&strip, &job->strips, piece / job->pieces);
        int64_t width = mpsx_cpu_strip_width(&job->strips, &strip);
        int64_t own = piece % job->pieces, stop = job->length * (own + 1) / job->pieces;
        start_totals(job, totals, width, piece, job->only_sums ? 0 : own);
        for (int64_t step = job->length * own / job->pieces; step < stop; step += TILE / width) {
            int64_t steps = mpsx_min(TILE / width, stop - step);
            scan_tile(job, totals, tile_at(job, out, strip.offsets[1], step),
                      tile_at(job, source, strip.offsets[0], step),
                      job->runs_across ? steps : width, job->runs_across ? width : steps);
        }
        if (job->only_sums) {
            memcpy(job->sums + piece * job->strips.width, totals, (size_t)width * sizeof(total));
        }
    }
}

/* The densest axis that makes a strip of some size, or else the longest. */
static int32_t strip_axis(const mpsx_view *source) {
    int32_t last = source->rank - 1, longest = 0, densest = -1;
    for (int32_t axis = 0; axis < last; axis++) {
        longest = source->shape[axis] > source->shape[longest] ? axis : longest;
        if (source->shape[axis] > 1 &&
            source->shape[axis] * source->shape[last] >= SMALLEST_STRIP &&
            (densest < 0 || llabs(source->strides[axis]) < llabs(source->strides[densest]))) {
            densest = axis;
        }
    }
    return densest < 0 ? longest : densest;
}

static void cut_into_strips(scan_job *job, int64_t threads) {
    const mpsx_view *source = &job->command->source;
    int32_t last = source->rank - 1;
    int32_t axis = strip_axis(source);
    int64_t neighbours = source->shape[axis];
    bool are_side_by_side = llabs(source->strides[axis]) < llabs(source->strides[last]);
    job->runs_across = are_side_by_side && neighbours >= FEWEST_ACROSS;
    int64_t share =
        mpsx_round_up(mpsx_divide_up(mpsx_shape_size(last, source->shape), threads), 32);
    int64_t width = are_side_by_side ? share : mpsx_max(TILE / job->length, 1);
    mpsx_cpu_cut_strips(&job->strips, source, &job->command->out, axis,
                        mpsx_min(mpsx_min(width, WIDEST_STRIP), neighbours));
}

void mpsx_cpu_run_scan(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    scan_job job = {.command = &step->command->scan, .pieces = 1};
    int64_t threads = mpsx_cpu_width(context);
    job.length = mpsx_cpu_row_length(&job.command->source);
    cut_into_strips(&job, threads);
    /* The product of a piece could overflow where the running one does not. */
    if (2 * job.strips.count <= threads && !job.command->multiplies) {
        job.pieces = mpsx_min(2 * threads / job.strips.count,
                              job.length * job.strips.width / SMALLEST_PIECE);
        job.pieces = mpsx_max(job.pieces, 1);
    }
    int64_t count = job.strips.count * job.pieces;
    double cost = ELEMENT_COST * (double)(job.length * job.strips.width / job.pieces);
    if (job.pieces > 1) {
        if (!mpsx_cpu_reserve(context, count * job.strips.width * (int64_t)sizeof(total))) {
            return;
        }
        job.sums = (total *)context->shared;
        job.only_sums = true;
        mpsx_cpu_parallel(context, count, cost, scan_pieces, &job);
        job.only_sums = false;
    }
    mpsx_cpu_parallel(context, count, cost, scan_pieces, &job);
}
