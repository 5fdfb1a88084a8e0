/* Rotary position embedding. */
#include <math.h>

#include "cpu/access/line.h"
#include "cpu/ops/step.h"

#define PAIRS_AT_ONCE 256
#define ROW_COST 30.0
#define ELEMENT_COST 0.5

/* One member of each pair, from pair `start`. */
static mpsx_cpu_line members(const mpsx_rope_command *rope, mpsx_cpu_line row, int32_t member,
                             int64_t start) {
    int64_t distance = rope->interleaved ? 1 : mpsx_view_size(&rope->frequencies);
    row = mpsx_cpu_line_from(row, member * distance);
    row.stride *= rope->interleaved ? 2 : 1;
    return mpsx_cpu_line_from(row, start);
}

typedef struct {
    float cosines[PAIRS_AT_ONCE], sines[PAIRS_AT_ONCE];
    float position;
    int64_t start;
} angles;

static void rotate_pairs(const mpsx_rope_command *rope, const mpsx_cpu_line *source,
                         const mpsx_cpu_line *out, const angles *turn, int64_t count) {
    float buffers[2][PAIRS_AT_ONCE], *results[2];
    const float *values[2];
    mpsx_cpu_line destinations[2];
    for (int32_t member = 0; member < 2; member++) {
        mpsx_cpu_line line = members(rope, *source, member, turn->start);
        values[member] = mpsx_cpu_read_floats(&line, count, buffers[member]);
        destinations[member] = members(rope, *out, member, turn->start);
        results[member] = mpsx_cpu_floats_or(&destinations[member], buffers[member]);
    }
    mpsx_cpu_isa.rotate(results, values, turn->cosines, turn->sines, count);
    for (int32_t member = 0; member < 2; member++) {
        mpsx_cpu_write_floats(&destinations[member], results[member], count);
    }
}

static void rotate_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const mpsx_rope_command *rope = argument;
    const float *frequencies = (const float *)mpsx_view_address(&rope->frequencies);
    int64_t pairs = mpsx_view_size(&rope->frequencies);
    int64_t unrotated = mpsx_cpu_row_length(&rope->source) - 2 * pairs;
    /* Neighbouring rows are often heads at one position. */
    angles *turn = scratch;
    turn->position = NAN;
    mpsx_cpu_walk rows;
    mpsx_cpu_walk_start(
        &rows, rope->source.rank - 1, rope->source.shape, 3,
        (const int64_t *[]){rope->source.strides, rope->out.strides, rope->positions.strides},
        begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&rows)) {
        mpsx_cpu_line source = mpsx_cpu_view_row(&rope->source, rows.offsets[0]);
        mpsx_cpu_line out = mpsx_cpu_view_row(&rope->out, rows.offsets[1]);
        mpsx_cpu_line positions = mpsx_cpu_view_row(&rope->positions, rows.offsets[2]);
        float position;
        mpsx_cpu_load_floats(&position, &positions, 1);
        for (int64_t start = 0; start < pairs; start += PAIRS_AT_ONCE) {
            int64_t count = mpsx_min(PAIRS_AT_ONCE, pairs - start);
            if (turn->position != position || turn->start != start) {
                turn->position = position;
                turn->start = start;
                mpsx_cpu_isa.find_angles(turn->cosines, turn->sines, position, frequencies + start,
                                         count);
            }
            rotate_pairs(rope, &source, &out, turn, count);
        }
        if (unrotated > 0 && mpsx_cpu_line_address(&source) != mpsx_cpu_line_address(&out)) {
            source = mpsx_cpu_line_from(source, 2 * pairs);
            out = mpsx_cpu_line_from(out, 2 * pairs);
            mpsx_cpu_copy_line(&out, &source, unrotated);
        }
    }
}

void mpsx_cpu_run_rope(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_rope_command *rope = &step->command->rope;
    mpsx_cpu_parallel(context, mpsx_view_size(&rope->positions),
                      ROW_COST + ELEMENT_COST * (double)mpsx_cpu_row_length(&rope->source),
                      rotate_rows, rope);
}
