/* Sorts the rows by the matrix that they pick, and makes one product of those that share it. */
#include <stdlib.h>

#include "cpu/access/indices.h"
#include "cpu/ops/products/product.h"

/* Bounds the rows that are gathered at once. */
#define MOST_GATHERED_FLOATS (1 << 21)

typedef struct {
    int64_t index, position;
} pick;

typedef struct {
    const mpsx_indexed_matmul_command *command;
    const pick *picks; /* of one matrix */
    float *inputs, *results;
} gathered_rows;

static int compare_picks(const void *first, const void *second) {
    const pick *a = first, *b = second;
    int64_t difference = a->index != b->index ? a->index - b->index : a->position - b->position;
    return (difference > 0) - (difference < 0);
}

static mpsx_cpu_line row_at(const mpsx_view *view, int64_t position) {
    return mpsx_cpu_view_row(view, position / view->shape[1] * view->strides[0] +
                                       position % view->shape[1] * view->strides[1]);
}

static void gather(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const gathered_rows *rows = argument;
    const mpsx_view *a = &rows->command->a;
    for (int64_t row = begin; row < end; row++) {
        mpsx_cpu_line line = row_at(a, rows->picks[row].position);
        mpsx_cpu_load_floats(rows->inputs + row * a->shape[2], &line, a->shape[2]);
    }
}

static void scatter(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const gathered_rows *rows = argument;
    const mpsx_view *out = &rows->command->out;
    for (int64_t row = begin; row < end; row++) {
        mpsx_cpu_line line = row_at(out, rows->picks[row].position);
        mpsx_cpu_store_floats(&line, rows->results + row * out->shape[2], out->shape[2]);
    }
}

static mpsx_cpu_matrix float_rows(float *values, int64_t length) {
    return (mpsx_cpu_matrix){(char *)values, .row_stride = length, .column_stride = 1,
                             .dtype = MPSX_FLOAT32};
}

static void multiply(const gathered_rows *rows, int64_t count, mpsx_cpu_context *context) {
    const mpsx_indexed_matmul_command *command = rows->command;
    int64_t k = command->a.shape[2], n = command->out.shape[2];
    if (rows->picks->index < 0) {
        memset(rows->results, 0, (size_t)(count * n) * sizeof(float));
    } else {
        mpsx_cpu_product product = {
            .a = float_rows(rows->inputs, k),
            .b = mpsx_cpu_matrix_of(&command->b, command->b_codebook),
            .out = float_rows(rows->results, n),
            .m = count,
            .n = n,
            .k = k,
            .alpha = 1,
            .precision = command->precision,
        };
        product.b.batch_position = &rows->picks->index;
        product.b.first = rows->picks->index * command->b.strides[0];
        mpsx_cpu_parallel(context, count, 8 * MPSX_CPU_BYTE_COST * (double)k, gather, rows);
        mpsx_cpu_multiply(&product, context);
    }
    mpsx_cpu_parallel(context, count, 8 * MPSX_CPU_BYTE_COST * (double)n, scatter, rows);
}

static void sort_picks(pick *picks, const mpsx_command *command, mpsx_cpu_context *context) {
    atomic_bool any_invalid = false;
    mpsx_cpu_indices indices =
        mpsx_cpu_indices_of(command->indices, command->indexed_length, false, &any_invalid);
    for (int64_t position = 0; position < indices.count; position++) {
        picks[position] = (pick){mpsx_cpu_index_at(&indices, position), position};
    }
    mpsx_cpu_report_indices(&indices, context);
    qsort(picks, (size_t)indices.count, sizeof *picks, compare_picks);
}

void mpsx_cpu_run_indexed_matmul(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_indexed_matmul_command *command = &step->command->indexed_matmul;
    int64_t count = command->indices.shape[0], k = command->a.shape[2], n = command->out.shape[2];
    int64_t most_rows = mpsx_min(mpsx_max(MOST_GATHERED_FLOATS / (k + n), 1), count);
    int64_t input_floats = mpsx_round_up(most_rows * k, 16),
            result_floats = mpsx_round_up(most_rows * n, 16);
    /* The products use the context's own shared memory. */
    mpsx_cpu_context holder = {.outcome = context->outcome};
    if (!mpsx_cpu_reserve(&holder, (input_floats + result_floats) * (int64_t)sizeof(float) +
                                       count * (int64_t)sizeof(pick))) {
        return;
    }
    gathered_rows rows = {command, .inputs = (float *)holder.shared};
    rows.results = rows.inputs + input_floats;
    pick *picks = (pick *)(rows.results + result_floats);
    sort_picks(picks, step->command, context);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < mpsx_min(first + most_rows, count) && picks[end].index == picks[first].index) {
            end++;
        }
        rows.picks = picks + first;
        multiply(&rows, end - first, context);
    }
    mpsx_cpu_release_shared(&holder);
}
