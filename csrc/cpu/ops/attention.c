/* Attention with a running softmax. This file cuts it into tiles, and attention/ computes each.
 *
 * Where tiles are too few to keep the threads busy, as in decoding, each tile's keys are split into
 * shares, whose results are merged. */
#include <float.h>
#include <math.h>

#include "cpu/ops/attention/tile.h"

#define FEWEST_KEYS_PER_SHARE 16
/* Threads finish closer together if each has several tiles. */
#define TILES_PER_THREAD 4

typedef struct {
    const mpsx_attention_command *command;
    int64_t heads_per_group, rows_per_group, tile_rows, tiles_per_group, shares;
    /* For each row of each share of each tile: its results, greatest score and total weight. */
    float *partial_rows;
} attention_job;

/* Where a row lies. Its head counts from the first of the group. */
typedef struct {
    int64_t batch, group, query, head;
} place;

/* Tiles are numbered by batch, then group, then rows. Later rows see more keys, so go first. */
static int64_t first_row_of(const attention_job *job, int64_t tile_index) {
    return (job->tiles_per_group - 1 - tile_index % job->tiles_per_group) * job->tile_rows;
}

static int64_t count_rows(const attention_job *job, int64_t tile_index) {
    return mpsx_min(job->tile_rows, job->rows_per_group - first_row_of(job, tile_index));
}

static place place_of(const attention_job *job, int64_t tile_index) {
    int64_t groups = job->command->k.shape[1], group = tile_index / job->tiles_per_group;
    int64_t row = first_row_of(job, tile_index);
    return (place){group / groups, group % groups, row / job->heads_per_group,
                   row % job->heads_per_group};
}

static void advance(const attention_job *job, place *at) {
    if (++at->head == job->heads_per_group) {
        at->head = 0;
        at->query++;
    }
}

static mpsx_cpu_matrix group_of(const mpsx_view *view, const place *at) {
    mpsx_cpu_matrix matrix = mpsx_cpu_matrix_of(view, NULL);
    matrix.first = at->batch * view->strides[0] + at->group * view->strides[1];
    return matrix;
}

static mpsx_cpu_cache cache_of(const mpsx_attention_command *command, const mpsx_view *view,
                               const place *at) {
    const mpsx_view *tables = &command->tables;
    if (!tables->memory) {
        return (mpsx_cpu_cache){.rows = group_of(view, at)};
    }
    return (mpsx_cpu_cache){
        .rows = group_of(view, &(place){.group = at->group}),
        .table = mpsx_cpu_view_row(tables, at->batch * tables->strides[0]),
        .page_keys = view->shape[2],
        .page_stride = view->strides[0],
        .page_count = view->shape[0],
    };
}

static mpsx_cpu_line row_of(const attention_job *job, const mpsx_view *view, const place *at) {
    int64_t head = at->group * job->heads_per_group + at->head;
    return mpsx_cpu_view_row(view, at->batch * view->strides[0] + head * view->strides[1] +
                                       at->query * view->strides[2]);
}

/* The last key that a query sees. */
static int64_t position_of(const mpsx_attention_command *command, int64_t batch, int64_t query) {
    const mpsx_view *positions = &command->positions;
    if (!positions->memory) {
        int64_t last = command->k.shape[2] - 1;
        return command->causal ? mpsx_min(query, last) : last;
    }
    mpsx_cpu_line line = mpsx_cpu_view_row(positions, batch * positions->strides[0]);
    return mpsx_cpu_integer_at(&line, query);
}

static bool is_valid(const mpsx_attention_command *command, int64_t position) {
    return position >= 0 && position < mpsx_key_count(command);
}

static mpsx_cpu_sight sight_of(const attention_job *job, const place *at) {
    const mpsx_attention_command *command = job->command;
    int64_t position = position_of(command, at->batch, at->query);
    if (!is_valid(command, position)) {
        return (mpsx_cpu_sight){0};
    }
    mpsx_cpu_sight sight = {mpsx_max(position + 1 - command->window, 0), position + 1, NULL};
    if (command->mask.memory) {
        mpsx_cpu_line line = row_of(job, &command->mask, at);
        sight.mask = mpsx_cpu_line_address(&line);
    }
    return sight;
}

/* Loads the next `count` queries as one panel. */
static void load_panel(mpsx_cpu_tile *tile, float *panel, const attention_job *job, place *at,
                       int64_t count) {
    const mpsx_view *q = &job->command->q;
    int64_t size = tile->key_size, width = tile->panel_rows;
    if (job->heads_per_group == 1 && count == width && width > 1) {
        mpsx_cpu_matrix columns = mpsx_cpu_transposed(group_of(q, at));
        mpsx_cpu_load_block(panel, width, &columns, (mpsx_cpu_range){0, size},
                            (mpsx_cpu_range){at->query, count});
        at->query += count;
        return;
    }
    float *rows = width > 1 ? tile->key_block : panel;
    for (int64_t row = 0; row < count; row++, advance(job, at)) {
        mpsx_cpu_line line = row_of(job, q, at);
        mpsx_cpu_load_floats(rows + row * size, &line, size);
    }
    if (width > 1) {
        memset(rows + count * size, 0, (size_t)((width - count) * size) * sizeof(float));
        mpsx_cpu_isa.load_columns(panel, width, rows, size, MPSX_FLOAT32, size, width);
    }
}

static void load_queries(mpsx_cpu_tile *tile, const attention_job *job, place at) {
    int64_t size = tile->key_size, width = tile->panel_rows;
    for (int64_t top = 0; top < tile->rows; top += width) {
        float *panel = tile->queries + top * size;
        load_panel(tile, panel, job, &at, mpsx_min(width, tile->rows - top));
        mpsx_cpu_isa.scale_add(panel, job->command->scale, panel, 0, NULL, width * size);
    }
}

static void start_tile(mpsx_cpu_tile *tile, const attention_job *job, int64_t tile_index) {
    const mpsx_attention_command *command = job->command;
    place at = place_of(job, tile_index);
    tile->rows = count_rows(job, tile_index);
    tile->panel_rows =
        tile->rows < FEWEST_ROWS_FOR_PANELS ? 1 : MPSX_CPU_PANEL_VECTORS * mpsx_cpu_isa.lanes;
    tile->key_size = command->k.shape[3];
    tile->value_size = command->v.shape[3];
    tile->keys = cache_of(command, &command->k, &at);
    tile->values = cache_of(command, &command->v, &at);
    tile->mask_dtype = command->mask.dtype;
    tile->softcap = command->softcap;
    tile->wanted.count = 0;
    load_queries(tile, job, at);
    for (int64_t row = 0; row < tile->rows; row++, advance(job, &at)) {
        tile->sights[row] = sight_of(job, &at);
    }
    mpsx_cpu_trim_sights(tile->sights, tile->rows, tile->mask_dtype);
    int64_t padded_rows = mpsx_round_up(tile->rows, tile->panel_rows);
    for (int64_t row = 0; row < padded_rows; row++) {
        /* Finite, so that a block of scores that are all -inf gets weights of 0. */
        tile->greatest[row] = -FLT_MAX;
        tile->totals[row] = 0;
    }
    memset(tile->results, 0, (size_t)(padded_rows * tile->value_size) * sizeof(float));
}

/* A row that has seen no key has sums and a total of 0, and gives zeros. */
static void finish_row(const attention_job *job, const place *at, float *sums, float total) {
    int64_t size = job->command->v.shape[3];
    mpsx_cpu_line out = row_of(job, &job->command->out, at);
    float *results = mpsx_cpu_floats_or(&out, sums);
    mpsx_cpu_isa.scale_add(results, total == 0 ? 0 : 1 / total, sums, 0, NULL, size);
    mpsx_cpu_write_floats(&out, results, size);
}

static float *partial_row(const attention_job *job, int64_t share_index, int64_t row) {
    int64_t size = job->command->v.shape[3] + 2;
    return job->partial_rows + (share_index * job->tile_rows + row) * size;
}

static void finish_share(mpsx_cpu_tile *tile, const attention_job *job, int64_t share_index) {
    place at = place_of(job, share_index / job->shares);
    int64_t size = tile->value_size, width = tile->panel_rows;
    for (int64_t top = 0; top < tile->rows; top += width) {
        float *panel = tile->results + top * size, *sums = width > 1 ? tile->value_block : panel;
        if (width > 1) {
            mpsx_cpu_isa.load_columns(sums, size, panel, width, MPSX_FLOAT32, width, size);
        }
        int64_t end = mpsx_min(top + width, tile->rows);
        for (int64_t row = top; row < end; row++, sums += size, advance(job, &at)) {
            if (job->shares == 1) {
                finish_row(job, &at, sums, tile->totals[row]);
                continue;
            }
            float *partial = partial_row(job, share_index, row);
            memcpy(partial, sums, (size_t)size * sizeof(float));
            partial[size] = tile->greatest[row];
            partial[size + 1] = tile->totals[row];
        }
    }
}

static void want_rows(mpsx_cpu_tile *tile, const attention_job *job, const mpsx_view *view,
                      int64_t tile_index) {
    place at = place_of(job, tile_index);
    for (int64_t left = count_rows(job, tile_index); left > 0; left--, advance(job, &at)) {
        mpsx_cpu_want_row(tile, row_of(job, view, &at), view->shape[3]);
    }
}

/* With few keys, a tile would otherwise spend much of its time waiting for its first reads. */
static void want_tile(mpsx_cpu_tile *tile, const attention_job *job, int64_t tile_index) {
    const mpsx_attention_command *command = job->command;
    place at = place_of(job, tile_index);
    mpsx_cpu_range keys = mpsx_cpu_part_of((mpsx_cpu_range){0, mpsx_key_count(command)},
                                           sight_of(job, &at).start, BLOCK_KEYS);
    mpsx_cpu_cache key_rows = cache_of(command, &command->k, &at);
    mpsx_cpu_cache value_rows = cache_of(command, &command->v, &at);
    mpsx_cpu_want_block(tile, &value_rows, keys, tile->value_size);
    mpsx_cpu_want_block(tile, &key_rows, keys, tile->key_size);
    want_rows(tile, job, &command->q, tile_index);
}

static void attend(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const attention_job *job = argument;
    mpsx_cpu_tile *tile = scratch;
    for (int64_t index = begin; index < end; index++) {
        start_tile(tile, job, index / job->shares);
        if (tile->panel_rows > 1 && job->shares == 1) {
            want_rows(tile, job, &job->command->out, index);
            if (index + 1 < end) {
                want_tile(tile, job, index + 1);
            }
        }
        mpsx_cpu_range keys = mpsx_cpu_keys_seen(tile->sights, tile->rows);
        int64_t length = mpsx_divide_up(keys.count, job->shares);
        mpsx_cpu_attend_to_keys(tile, mpsx_cpu_part_of(keys, index % job->shares * length, length));
        finish_share(tile, job, index);
    }
}

static void merge_shares(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const attention_job *job = argument;
    int64_t size = job->command->v.shape[3];
    for (int64_t index = begin; index < end; index++) {
        place at = place_of(job, index);
        for (int64_t row = 0, rows = count_rows(job, index); row < rows; row++, advance(job, &at)) {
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
            finish_row(job, &at, sums, total);
        }
    }
}

static void check_table(const mpsx_attention_command *command, int64_t batch, int64_t first_key,
                        int64_t last_key, mpsx_cpu_context *context) {
    mpsx_cpu_cache cache = cache_of(command, &command->k, &(place){.batch = batch});
    for (int64_t at = first_key / cache.page_keys; at <= last_key / cache.page_keys; at++) {
        int64_t page = mpsx_cpu_integer_at(&cache.table, at);
        if (page < 0 || page >= cache.page_count) {
            mpsx_cpu_fault(context, page);
        }
    }
}

/* Reports positions and blocks out of range, and returns how many keys a query may see on average.
 */
static double check_positions(const mpsx_attention_command *command, mpsx_cpu_context *context) {
    int64_t batches = command->positions.memory ? command->q.shape[0] : 1;
    int64_t queries = command->q.shape[2];
    double total = 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        int64_t least = INT64_MAX, most = -1;
        for (int64_t query = 0; query < queries; query++) {
            int64_t position = position_of(command, batch, query);
            if (is_valid(command, position)) {
                total += (double)mpsx_min(position + 1, command->window);
                least = mpsx_min(least, position);
                most = mpsx_max(most, position);
            } else {
                mpsx_cpu_fault(context, position);
            }
        }
        if (command->tables.memory && most >= 0) {
            check_table(command, batch, mpsx_max(least + 1 - command->window, 0), most, context);
        }
    }
    return total / (double)(batches * queries);
}

/* Taller tiles load each block of keys less often. */
static int64_t choose_tile_rows(const attention_job *job, int64_t width) {
    const mpsx_view *k = &job->command->k, *v = &job->command->v;
    int64_t most = mpsx_min(TILE_FLOATS / mpsx_max(k->shape[3], v->shape[3]), TILE_ROWS);
    int64_t tiles = mpsx_divide_up(job->rows_per_group, most - most % MOST_PANEL_ROWS);
    if (width > 1) {
        int64_t wanted =
            mpsx_divide_up(TILES_PER_THREAD * width, job->command->q.shape[0] * k->shape[1]);
        tiles = mpsx_max(tiles, wanted);
    }
    int64_t rows = mpsx_round_up(mpsx_divide_up(job->rows_per_group, tiles), MOST_PANEL_ROWS);
    return mpsx_min(rows, job->rows_per_group);
}

/* The fewest shares that give every thread the same amount of work. */
static int64_t count_shares(int64_t tiles, int64_t width, double keys) {
    int64_t shares = 1;
    while (tiles < TILES_PER_THREAD * width && tiles * shares % width != 0 &&
           (double)(shares + 1) * FEWEST_KEYS_PER_SHARE <= keys) {
        shares++;
    }
    return shares;
}

void mpsx_cpu_run_attention(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_attention_command *command = &step->command->attention;
    attention_job job = {.command = command,
                         .heads_per_group = command->q.shape[1] / command->k.shape[1]};
    int64_t width = mpsx_cpu_width(context);
    job.rows_per_group = job.heads_per_group * command->q.shape[2];
    job.tile_rows = choose_tile_rows(&job, width);
    job.tiles_per_group = mpsx_divide_up(job.rows_per_group, job.tile_rows);
    int64_t tiles = command->q.shape[0] * command->k.shape[1] * job.tiles_per_group;
    double keys = check_positions(command, context);
    job.shares = count_shares(tiles, width, keys);

    int64_t rows = job.tile_rows, value_size = command->v.shape[3];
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
