/* Arithmetic and activations. */
#include "core/base/elementwise_table.h"
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

#define ARITHMETIC_COST 0.1
#define ACTIVATION_COST 0.5

static void combine_floats(mpsx_elementwise function, const mpsx_cpu_line *lines, bool has_b,
                           int64_t count) {
    float buffers[2][MPSX_CPU_CHUNK];
    float *results = mpsx_cpu_floats_or(&lines[0], buffers[0]);
    mpsx_cpu_isa.elementwise(function, results, mpsx_cpu_read_floats(&lines[1], count, buffers[0]),
                             has_b ? mpsx_cpu_read_floats(&lines[2], count, buffers[1]) : NULL,
                             count);
    mpsx_cpu_write_floats(&lines[0], results, count);
}

static void combine_integers(mpsx_elementwise function, const mpsx_cpu_line *lines, bool has_b,
                             int64_t count) {
    uint64_t first[MPSX_CPU_CHUNK], second[MPSX_CPU_CHUNK];
    mpsx_cpu_load_integers((int64_t *)first, &lines[1], count);
    mpsx_cpu_load_integers((int64_t *)second, &lines[has_b ? 2 : 1], count);
#define X(ID, name, arity, dtypes, expression, ...)                                                \
    MPSX_IF_##dtypes(for (int64_t index = 0; function == MPSX_##ID && index < count; index++) {    \
        uint64_t a = first[index], b __attribute__((unused)) = second[index];                      \
        first[index] = expression;                                                                 \
    })
    MPSX_ELEMENTWISE_TABLE(X)
#undef X
    mpsx_cpu_store_integers(&lines[0], (int64_t *)first, count);
}

static void combine_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                        int64_t count) {
    const mpsx_elementwise_command *command = argument;
    const mpsx_view *views[] = {&command->out, &command->a, &command->b};
    bool has_b = command->b.memory != NULL;
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_line lines[3];
        for (int32_t view = 0; view < 2 + has_b; view++) {
            lines[view] = mpsx_cpu_row_from(views[view], row->offsets[view], start);
        }
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        if (mpsx_is_float(command->out.dtype)) {
            combine_floats(command->function, lines, has_b, length);
        } else {
            combine_integers(command->function, lines, has_b, length);
        }
    }
}

void mpsx_cpu_run_elementwise(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_elementwise_command *command = &step->command->elementwise;
#define X(ID, name, arity, dtypes, ...) MPSX_IF_##dtypes(command->function == MPSX_##ID ||)
    bool is_arithmetic = MPSX_ELEMENTWISE_TABLE(X) false;
#undef X
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&command->out, &command->a, &command->b},
                      command->b.memory ? 3 : 2, is_arithmetic ? ARITHMETIC_COST : ACTIVATION_COST,
                      combine_row, command);
}
