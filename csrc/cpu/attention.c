/* Attention with a running softmax: a tile of query rows meets one block of keys at a time.
 *
 * The rows of a group are its queries, each with all the heads that share the group's keys. */
#include <float.h>
#include <math.h>

#include "cpu/line.h"
#include "cpu/product.h"

#define TILE_ROWS 48
#define BLOCK_KEYS 128
/* From this many rows on, transposing a block of keys pays for itself. */
#define FEWEST_ROWS_TO_TRANSPOSE 12

typedef struct {
    const mpsx_attention_command *command;
    int64_t heads_per_group, rows_per_group, tile_rows, tiles_per_group;
} attention_job;

typedef struct {
    float queries[TILE_ROWS * MPSX_MAX_HEAD_SIZE], results[TILE_ROWS * MPSX_MAX_HEAD_SIZE];
    float scores[TILE_ROWS][BLOCK_KEYS];
    float block[BLOCK_KEYS * MPSX_MAX_HEAD_SIZE]; /* keys or values, where they need converting */
    float greatest[TILE_ROWS], totals[TILE_ROWS];
    int64_t visible[TILE_ROWS]; /* how many keys each row sees */
    int64_t rows, key_size, value_size;
    mpsx_cpu_matrix keys, values;
} tile;

_Static_assert(sizeof(tile) <= MPSX_CPU_TASK_SCRATCH_SIZE, "a tile must fit a task's scratch");

static int64_t position_of(const mpsx_view *positions, int64_t batch, int64_t query) {
    mpsx_cpu_line line = mpsx_cpu_view_row(positions, batch * positions->strides[0]);
    return mpsx_cpu_integer_at(&line, query);
}

static bool is_valid(const mpsx_attention_command *command, int64_t position) {
    return position >= 0 && position < command->k.shape[2];
}

/* The keys or values at `range`, as contiguous rows. */
static mpsx_cpu_block rows_of(tile *work, const mpsx_cpu_matrix *matrix, mpsx_cpu_range range,
                              int64_t size, bool as_float32) {
    if (matrix->column_stride == 1 && (matrix->dtype == MPSX_FLOAT32 || !as_float32)) {
        return (mpsx_cpu_block){.b = mpsx_cpu_matrix_address(matrix, range.start, 0),
                                .b_stride = matrix->row_stride,
                                .b_dtype = matrix->dtype};
    }
    mpsx_cpu_load_block(work->block, size, matrix, range, (mpsx_cpu_range){0, size});
    return (mpsx_cpu_block){.b = work->block, .b_stride = size, .b_dtype = MPSX_FLOAT32};
}

static void find_scores(tile *work, mpsx_cpu_range keys) {
    bool transposes = work->rows >= FEWEST_ROWS_TO_TRANSPOSE;
    mpsx_cpu_block block = {.b = work->block, .b_stride = BLOCK_KEYS, .b_dtype = MPSX_FLOAT32};
    if (transposes) {
        mpsx_cpu_matrix columns = mpsx_cpu_transposed(work->keys);
        mpsx_cpu_load_block(work->block, BLOCK_KEYS, &columns, (mpsx_cpu_range){0, work->key_size},
                            keys);
    } else {
        block = rows_of(work, &work->keys, keys, work->key_size, false);
    }
    block.a = work->queries;
    block.a_stride = block.depth = work->key_size;
    block.sums = work->scores[0];
    block.sums_stride = BLOCK_KEYS;
    block.rows = work->rows;
    block.columns = keys.count;
    (transposes ? mpsx_cpu_isa.combine_rows : mpsx_cpu_isa.dot_columns)(&block);
}

/* Turns a row's scores into weights, and rescales what it has gathered so far to match. */
static void weigh(tile *work, int64_t row, int64_t count) {
    float *scores = work->scores[row], *results = work->results + row * work->value_size;
    float greatest = mpsx_cpu_isa.greatest(scores, count);
    if (greatest > work->greatest[row]) {
        float factor = expf(work->greatest[row] - greatest);
        mpsx_cpu_isa.scale_add(results, factor, results, 0, NULL, work->value_size);
        work->totals[row] *= factor;
        work->greatest[row] = greatest;
    }
    work->totals[row] += mpsx_cpu_isa.exponentiate(scores, scores, work->greatest[row], count);
}

static void add_values(tile *work, mpsx_cpu_block block, mpsx_cpu_range rows, mpsx_cpu_range keys) {
    if (keys.count <= 0) {
        return;
    }
    block.a = &work->scores[rows.start][keys.start];
    block.a_stride = BLOCK_KEYS;
    block.b = (const char *)block.b + keys.start * block.b_stride * mpsx_item_size(block.b_dtype);
    block.sums = work->results + rows.start * work->value_size;
    block.sums_stride = block.columns = work->value_size;
    block.rows = rows.count;
    block.depth = keys.count;
    block.accumulates = true;
    mpsx_cpu_isa.combine_rows(&block);
}

static void attend_to_block(tile *work, mpsx_cpu_range keys) {
    find_scores(work, keys);
    int64_t counts[TILE_ROWS], shared = keys.count;
    for (int64_t row = 0; row < work->rows; row++) {
        counts[row] = mpsx_max(mpsx_min(work->visible[row] - keys.start, keys.count), 0);
        shared = mpsx_min(shared, counts[row]);
        if (counts[row] > 0) {
            weigh(work, row, counts[row]);
        }
    }
    /* A value that a row may not see could be NaN, so a weight of 0 would not hide it. */
    mpsx_cpu_block values = rows_of(work, &work->values, keys, work->value_size,
                                    work->rows >= FEWEST_ROWS_TO_TRANSPOSE);
    add_values(work, values, (mpsx_cpu_range){0, work->rows}, (mpsx_cpu_range){0, shared});
    for (int64_t first = 0, row = 1; row <= work->rows; row++) {
        if (row == work->rows || counts[row] != counts[first]) {
            add_values(work, values, (mpsx_cpu_range){first, row - first},
                       (mpsx_cpu_range){shared, counts[first] - shared});
            first = row;
        }
    }
}

static mpsx_cpu_matrix group_of(const mpsx_view *view, int64_t batch, int64_t group) {
    mpsx_cpu_matrix matrix = mpsx_cpu_matrix_of(view, NULL);
    matrix.first = batch * view->strides[0] + group * view->strides[1];
    return matrix;
}

static mpsx_cpu_line row_of(const attention_job *job, const mpsx_view *view, int64_t batch,
                            int64_t group, int64_t row) {
    int64_t head = group * job->heads_per_group + row % job->heads_per_group;
    return mpsx_cpu_view_row(view, batch * view->strides[0] + head * view->strides[1] +
                                       row / job->heads_per_group * view->strides[2]);
}

static void attend(const attention_job *job, int64_t batch, int64_t group, mpsx_cpu_range rows,
                   tile *work) {
    const mpsx_attention_command *command = job->command;
    work->rows = rows.count;
    work->key_size = command->k.shape[3];
    work->value_size = command->v.shape[3];
    work->keys = group_of(&command->k, batch, group);
    work->values = group_of(&command->v, batch, group);
    int64_t key_count = 0;
    for (int64_t row = 0; row < rows.count; row++) {
        float *query = work->queries + row * work->key_size;
        mpsx_cpu_line line = row_of(job, &command->q, batch, group, rows.start + row);
        mpsx_cpu_isa.scale_add(query, command->scale,
                               mpsx_cpu_read_floats(&line, work->key_size, query), 0, NULL,
                               work->key_size);
        int64_t position =
            position_of(&command->positions, batch, (rows.start + row) / job->heads_per_group);
        work->visible[row] = is_valid(command, position) ? position + 1 : 0;
        key_count = mpsx_max(key_count, work->visible[row]);
        /* Finite, so that a block of scores that are all -inf gets weights of 0. */
        work->greatest[row] = -FLT_MAX;
        work->totals[row] = 0;
    }
    memset(work->results, 0, (size_t)(rows.count * work->value_size) * sizeof(float));
    for (int64_t done = 0; done < key_count; done += BLOCK_KEYS) {
        attend_to_block(work, mpsx_cpu_part_of((mpsx_cpu_range){0, key_count}, done, BLOCK_KEYS));
    }
    for (int64_t row = 0; row < rows.count; row++) {
        float *sums = work->results + row * work->value_size;
        mpsx_cpu_line out = row_of(job, &command->out, batch, group, rows.start + row);
        float *results = mpsx_cpu_floats_or(&out, sums);
        float factor = work->visible[row] > 0 ? 1 / work->totals[row] : 0;
        mpsx_cpu_isa.scale_add(results, factor, sums, 0, NULL, work->value_size);
        mpsx_cpu_write_floats(&out, results, work->value_size);
    }
}

/* Tiles are numbered by group within batch within rows, the latest rows, which see most, first. */
static void attend_tiles(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const attention_job *job = argument;
    int64_t batches = job->command->k.shape[0], groups = job->command->k.shape[1];
    for (int64_t index = begin; index < end; index++) {
        int64_t first_row = (job->tiles_per_group - 1 - index / groups / batches) * job->tile_rows;
        attend(
            job, index / groups % batches, index % groups,
            mpsx_cpu_part_of((mpsx_cpu_range){0, job->rows_per_group}, first_row, job->tile_rows),
            scratch);
    }
}

/* Reports positions out of range, and returns how many keys a query sees on average. */
static double check_positions(const mpsx_attention_command *command, mpsx_cpu_context *context) {
    int64_t batches = command->q.shape[0], queries = command->q.shape[2];
    double total = 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        for (int64_t query = 0; query < queries; query++) {
            int64_t position = position_of(&command->positions, batch, query);
            if (is_valid(command, position)) {
                total += (double)(position + 1);
            } else {
                mpsx_cpu_fault(context, position);
            }
        }
    }
    return total / (double)(batches * queries);
}

void mpsx_cpu_run_attention(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_attention_command *command = &step->command->attention;
    int64_t groups = command->k.shape[0] * command->k.shape[1];
    attention_job job = {.command = command,
                         .heads_per_group = command->q.shape[1] / command->k.shape[1]};
    job.rows_per_group = job.heads_per_group * command->q.shape[2];
    int64_t tiles_for_threads = mpsx_divide_up(mpsx_cpu_width(context), groups);
    job.tile_rows = mpsx_min(mpsx_divide_up(job.rows_per_group, tiles_for_threads), TILE_ROWS);
    job.tiles_per_group = mpsx_divide_up(job.rows_per_group, job.tile_rows);

    double key_cost = (double)(command->k.shape[3] + command->v.shape[3]) *
                      (4 * MPSX_CPU_BYTE_COST + MPSX_CPU_MULTIPLY_ADD_COST * (double)job.tile_rows);
    mpsx_cpu_parallel(context, groups * job.tiles_per_group,
                      key_cost * check_positions(command, context), attend_tiles, &job);
}
