/* Attention with a running softmax: a tile of query rows meets one block of keys at a time.
 *
 * The rows of a group are its queries, each with all the heads that share the group's keys. Where
 * tiles are too few to keep the threads busy, as in decoding, each tile's keys are split into
 * shares, whose results are merged. */
#include <float.h>
#include <math.h>

#include "cpu/access/line.h"
#include "cpu/ops/products/product.h"

#define TILE_ROWS 48
#define BLOCK_KEYS 128
#define BAND_KEYS 16
#define FEWEST_KEYS_PER_SHARE 16
/* From this many rows on, transposing a block of keys pays for itself. */
#define FEWEST_ROWS_TO_TRANSPOSE 12

typedef struct {
    const mpsx_attention_command *command;
    int64_t heads_per_group, rows_per_group, tiles_per_group, shares;
    /* For each row of each share of each tile: its results, greatest score and total weight. */
    float *partial_rows;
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
        mpsx_cpu_block block = {.b = mpsx_cpu_matrix_address(matrix, range.start, 0),
                                .b_stride = matrix->row_stride,
                                .b_dtype = matrix->dtype};
        block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, size);
        return block;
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
    int64_t rows = work->rows, counts[TILE_ROWS], shared = keys.count;
    for (int64_t row = 0; row < rows; row++) {
        counts[row] = mpsx_max(mpsx_min(work->visible[row] - keys.start, keys.count), 0);
        shared = mpsx_min(shared, counts[row]);
        if (counts[row] > 0) {
            weigh(work, row, counts[row]);
        }
    }
    /* A value that a row may not see could be NaN, so a weight of 0 would not hide it. */
    mpsx_cpu_block values = rows_of(work, &work->values, keys, work->value_size,
                                    work->rows >= FEWEST_ROWS_TO_TRANSPOSE);
    /* With few rows the kernel waits for memory, so it takes short bands of keys and prefetches. */
    int64_t band = work->rows < FEWEST_ROWS_TO_TRANSPOSE ? BAND_KEYS : BLOCK_KEYS;
    values.prefetch_distance = BAND_KEYS * values.b_stride * mpsx_item_size(values.b_dtype);
    for (int64_t done = 0; done < shared; done += band) {
        add_values(work, values, (mpsx_cpu_range){0, work->rows},
                   mpsx_cpu_part_of((mpsx_cpu_range){0, shared}, done, band));
    }
    for (int64_t first = 0, row = 1; row <= rows; row++) {
        if (row == rows || counts[row] != counts[first]) {
            add_values(work, values, (mpsx_cpu_range){first, row - first},
                       (mpsx_cpu_range){shared, counts[first] - shared});
            first = row;
        }
    }
}

/* Where a tile lies. */
typedef struct {
    int64_t batch, group;
    mpsx_cpu_range rows;
} place;

static mpsx_cpu_matrix group_of(const mpsx_view *view, const place *at) {
    mpsx_cpu_matrix matrix = mpsx_cpu_matrix_of(view, NULL);
    matrix.first = at->batch * view->strides[0] + at->group * view->strides[1];
    return matrix;
}

static mpsx_cpu_line row_of(const attention_job *job, const mpsx_view *view, const place *at,
                            int64_t row) {
    row += at->rows.start;
    int64_t head = at->group * job->heads_per_group + row % job->heads_per_group;
    return mpsx_cpu_view_row(view, at->batch * view->strides[0] + head * view->strides[1] +
                                       row / job->heads_per_group * view->strides[2]);
}

/* Tiles are numbered by group, then batch, then rows. Later rows see more keys, so go first. */
static place place_of(const attention_job *job, int64_t tile_index) {
    int64_t batches = job->command->k.shape[0], groups = job->command->k.shape[1];
    int64_t first_row = (job->tiles_per_group - 1 - tile_index / groups / batches) * TILE_ROWS;
    return (place){
        tile_index / groups % batches, tile_index % groups,
        mpsx_cpu_part_of((mpsx_cpu_range){0, job->rows_per_group}, first_row, TILE_ROWS)};
}

/* Returns how many keys any of the rows sees. */
static int64_t start_tile(tile *work, const attention_job *job, const place *at) {
    const mpsx_attention_command *command = job->command;
    work->rows = at->rows.count;
    work->key_size = command->k.shape[3];
    work->value_size = command->v.shape[3];
    work->keys = group_of(&command->k, at);
    work->values = group_of(&command->v, at);
    int64_t key_count = 0;
    for (int64_t row = 0; row < work->rows; row++) {
        float *query = work->queries + row * work->key_size;
        mpsx_cpu_line line = row_of(job, &command->q, at, row);
        mpsx_cpu_isa.scale_add(query, command->scale,
                               mpsx_cpu_read_floats(&line, work->key_size, query), 0, NULL,
                               work->key_size);
        int64_t position = position_of(&command->positions, at->batch,
                                       (at->rows.start + row) / job->heads_per_group);
        work->visible[row] = is_valid(command, position) ? position + 1 : 0;
        key_count = mpsx_max(key_count, work->visible[row]);
        /* Finite, so that a block of scores that are all -inf gets weights of 0. */
        work->greatest[row] = -FLT_MAX;
        /* A row whose position is out of range gathers nothing, and must come out as 0. */
        work->totals[row] = work->visible[row] == 0 ? 1 : 0;
    }
    memset(work->results, 0, (size_t)(work->rows * work->value_size) * sizeof(float));
    return key_count;
}

static void finish_row(const attention_job *job, const place *at, int64_t row, float *sums,
                       float total) {
    int64_t size = job->command->v.shape[3];
    mpsx_cpu_line out = row_of(job, &job->command->out, at, row);
    float *results = mpsx_cpu_floats_or(&out, sums);
    mpsx_cpu_isa.scale_add(results, 1 / total, sums, 0, NULL, size);
    mpsx_cpu_write_floats(&out, results, size);
}

static float *partial_row(const attention_job *job, int64_t share_index, int64_t row) {
    int64_t rows = mpsx_min(job->rows_per_group, TILE_ROWS);
    return job->partial_rows + (share_index * rows + row) * (job->command->v.shape[3] + 2);
}

static void attend(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const attention_job *job = argument;
    tile *work = scratch;
    for (int64_t index = begin; index < end; index++) {
        place at = place_of(job, index / job->shares);
        int64_t key_count = start_tile(work, job, &at), size = work->value_size;
        int64_t share_length = mpsx_divide_up(key_count, job->shares);
        mpsx_cpu_range keys = mpsx_cpu_part_of((mpsx_cpu_range){0, key_count},
                                               index % job->shares * share_length, share_length);
        for (int64_t done = 0; done < keys.count; done += BLOCK_KEYS) {
            attend_to_block(work, mpsx_cpu_part_of(keys, done, BLOCK_KEYS));
        }
        for (int64_t row = 0; row < work->rows; row++) {
            if (job->shares == 1) {
                finish_row(job, &at, row, work->results + row * size, work->totals[row]);
                continue;
            }
            float *partial = partial_row(job, index, row);
            memcpy(partial, work->results + row * size, (size_t)size * sizeof(float));
            partial[size] = work->greatest[row];
            partial[size + 1] = work->totals[row];
        }
    }
}

static void merge_shares(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const attention_job *job = argument;
    int64_t size = job->command->v.shape[3];
    for (int64_t index = begin; index < end; index++) {
        place at = place_of(job, index);
        for (int64_t row = 0; row < at.rows.count; row++) {
            float greatest = -FLT_MAX, total = 0, *sums = scratch;
            for (int64_t share = 0; share < job->shares; share++) {
                greatest =
                    fmaxf(greatest, partial_row(job, index * job->shares + share, row)[size]);
            }
            for (int64_t share = 0; share < job->shares; share++) {
                const float *partial = partial_row(job, index * job->shares + share, row);
                float factor = expf(partial[size] - greatest);
                mpsx_cpu_isa.scale_add(sums, factor, partial, 1, share > 0 ? sums : NULL, size);
                total += factor * partial[size + 1];
            }
            finish_row(job, &at, row, sums, total);
        }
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

/* The fewest shares that give every thread the same amount of work. */
static int64_t count_shares(int64_t tiles, int64_t width, double keys) {
    int64_t shares = 1;
    while (tiles < 4 * width && tiles * shares % width != 0 &&
           (double)(shares + 1) * FEWEST_KEYS_PER_SHARE <= keys) {
        shares++;
    }
    return shares;
}

void mpsx_cpu_run_attention(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_attention_command *command = &step->command->attention;
    attention_job job = {.command = command,
                         .heads_per_group = command->q.shape[1] / command->k.shape[1]};
    job.rows_per_group = job.heads_per_group * command->q.shape[2];
    job.tiles_per_group = mpsx_divide_up(job.rows_per_group, TILE_ROWS);
    int64_t tiles = command->k.shape[0] * command->k.shape[1] * job.tiles_per_group;
    double keys = check_positions(command, context);
    job.shares = count_shares(tiles, mpsx_cpu_width(context), keys);

    int64_t rows = mpsx_min(job.rows_per_group, TILE_ROWS), value_size = command->v.shape[3];
    int64_t partial_size = job.shares * rows * (value_size + 2) * (int64_t)sizeof(float);
    if (job.shares > 1 && !mpsx_cpu_reserve(context, tiles * partial_size)) {
        return;
    }
    job.partial_rows = (float *)context->shared;
    double key_cost = (double)(command->k.shape[3] + value_size) *
                      (4 * MPSX_CPU_BYTE_COST + MPSX_CPU_MULTIPLY_ADD_COST * (double)rows);
    mpsx_cpu_parallel(context, tiles * job.shares, key_cost * keys / (double)job.shares, attend,
                      &job);
    if (job.shares > 1) {
        mpsx_cpu_parallel(context, tiles, MPSX_CPU_BYTE_COST * (double)partial_size, merge_shares,
                          &job);
    }
}
