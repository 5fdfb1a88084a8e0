/* Running sums and products. Totals are doubles, or 64-bit integers. */
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

#define LONG_ROW 16
#define ELEMENT_COST 1.0

typedef union {
    double real;
    uint64_t integer;
} total;

typedef struct {
    const mpsx_scan_command *command;
    mpsx_cpu_strips strips;
} scan_job;

static total initial_total(const mpsx_scan_command *scan) {
    /* Only the negative zero changes nothing when it is added. */
    return mpsx_is_float(scan->out.dtype) ? (total){.real = scan->multiplies ? 1 : -0.0}
                                          : (total){.integer = scan->multiplies};
}

/* Each element joins totals[0] along a row, and its own total across a strip. */
#define ADVANCE(member, operator)                                                                  \
    if (is_strip) {                                                                                \
        for (int64_t index = 0; index < count; index++) {                                          \
            results[index] = totals[index].member operator values[index];                          \
        }                                                                                          \
    } else {                                                                                       \
        total running = totals[0];                                                                 \
        for (int64_t index = 0; index < count; index++) {                                          \
            results[index] = running.member operator values[index];                                \
        }                                                                                          \
        totals[0] = running;                                                                       \
    }

static void advance_floats(const mpsx_scan_command *scan, total *restrict totals, bool is_strip,
                           const mpsx_cpu_line *source, const mpsx_cpu_line *out, int64_t count) {
    float buffers[2][MPSX_CPU_CHUNK], *results = mpsx_cpu_floats_or(out, buffers[0]);
    const float *values = mpsx_cpu_read_floats(source, count, buffers[1]);
    if (scan->multiplies) {
        ADVANCE(real, *=)
    } else {
        ADVANCE(real, +=)
    }
    mpsx_cpu_write_floats(out, results, count);
}

static uint64_t *longs_or(const mpsx_cpu_line *line, uint64_t *buffer) {
    bool is_plain = mpsx_bits(line->dtype) == 64 && line->stride == 1;
    return is_plain ? (uint64_t *)mpsx_cpu_line_address(line) : buffer;
}

static void advance_integers(const mpsx_scan_command *scan, total *restrict totals, bool is_strip,
                             const mpsx_cpu_line *source, const mpsx_cpu_line *out, int64_t count) {
    uint64_t buffer[MPSX_CPU_CHUNK];
    uint64_t *values = longs_or(source, buffer), *results = longs_or(out, buffer);
    if (values == buffer) {
        mpsx_cpu_load_integers((int64_t *)buffer, source, count);
    }
    if (scan->multiplies) {
        ADVANCE(integer, *=)
    } else {
        ADVANCE(integer, +=)
    }
    if (results == buffer) {
        mpsx_cpu_store_integers(out, (const int64_t *)buffer, count);
    }
}

static void advance(const mpsx_scan_command *scan, total *totals, bool is_strip,
                    mpsx_cpu_line source, mpsx_cpu_line out, int64_t count) {
    (mpsx_is_float(out.dtype) ? advance_floats : advance_integers)(scan, totals, is_strip, &source,
                                                                   &out, count);
}

static void scan_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const mpsx_scan_command *scan = ((const scan_job *)argument)->command;
    const mpsx_view *source = &scan->source, *out = &scan->out;
    int64_t length = mpsx_cpu_row_length(source);
    mpsx_cpu_walk row;
    mpsx_cpu_walk_start(&row, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, out->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&row)) {
        total running = initial_total(scan);
        for (int64_t start = 0; start < length; start += MPSX_CPU_CHUNK) {
            advance(scan, &running, false, mpsx_cpu_row_from(source, row.offsets[0], start),
                    mpsx_cpu_row_from(out, row.offsets[1], start),
                    mpsx_min(MPSX_CPU_CHUNK, length - start));
        }
    }
}

static void scan_strips(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const scan_job *job = argument;
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    int32_t axis = job->strips.axis, last = source->rank - 1;
    total *totals = scratch, initial = initial_total(job->command);
    mpsx_cpu_walk strip;
    mpsx_cpu_walk_strips(&strip, &job->strips, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&strip)) {
        int64_t width = mpsx_cpu_strip_width(&job->strips, &strip);
        for (int64_t index = 0; index < width; index++) {
            totals[index] = initial;
        }
        for (int64_t step = 0; step < source->shape[last]; step++) {
            mpsx_cpu_line from =
                mpsx_cpu_view_line(source, strip.offsets[0] + step * source->strides[last], axis);
            mpsx_cpu_line to =
                mpsx_cpu_view_line(out, strip.offsets[1] + step * out->strides[last], axis);
            for (int64_t start = 0; start < width; start += MPSX_CPU_CHUNK) {
                advance(job->command, totals + start, true, mpsx_cpu_line_from(from, start),
                        mpsx_cpu_line_from(to, start), mpsx_min(MPSX_CPU_CHUNK, width - start));
            }
        }
    }
}

void mpsx_cpu_run_scan(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    scan_job job = {.command = &step->command->scan};
    const mpsx_view *source = &job.command->source;
    int64_t length = mpsx_cpu_row_length(source);
    double row_cost = ELEMENT_COST * (double)length;
    /* Short rows must stay in cache from their first element to their last. */
    int64_t most_width = length < LONG_ROW ? MPSX_CPU_CHUNK / 2 : 4 * MPSX_CPU_CHUNK;
    if (mpsx_cpu_find_strips(&job.strips, source, &job.command->out, LONG_ROW, most_width,
                             context)) {
        mpsx_cpu_parallel(context, job.strips.count, row_cost * (double)job.strips.width,
                          scan_strips, &job);
    } else {
        mpsx_cpu_parallel(context, mpsx_view_size(source) / length, row_cost, scan_rows, &job);
    }
}
