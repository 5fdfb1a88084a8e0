/* Sorting and searching. */
#include <math.h>

#include "cpu/access/block.h"
#include "cpu/ops/ordered/long_sort.h"
#include "cpu/ops/step.h"

/* Short rows, and rows that lie side by side, are taken in blocks of about so many elements. */
#define SHORT_BLOCK 1024
#define LARGEST_BLOCK (MPSX_CPU_TASK_SCRATCH_SIZE / 32)
#define NEIGHBOURS 32
/* A row is shortlisted if at most this share of it is wanted. */
#define SHORTLISTED_SHARE 3
#define SHORTEST_SHARED_ROW LARGEST_BLOCK
#define ELEMENT_COST 4.0
#define PROBE_COST 1.5

typedef struct {
    const mpsx_sort_command *command;
    mpsx_cpu_keyed_row row; /* without its lines */
    int64_t count;          /* of a row's results */
    int64_t extents[MPSX_MAX_RANK], grid[MPSX_MAX_RANK], blocks;
    int64_t list_bytes; /* a task has two lists of entries, then a block's source and results */
    /* Where a task's scratch is too small, the rows are divided among a few workers. */
    char *shared;
    int64_t workers;
} sort_job;

static bool is_short(const sort_job *job) {
    return job->row.length <= mpsx_cpu_short_length(job->row.kind);
}

static bool shortlists(const sort_job *job) {
    return !is_short(job) && SHORTLISTED_SHARE * job->count <= job->row.length;
}

/* Loads the entries up to a bound, which a sample suggests. If they are too few, it tries again. */
static int64_t load_shortlist(const sort_job *job, const mpsx_cpu_keyed_row *row, char *entries,
                              char *spare, bool *are_exact) {
    bool are_wide = row->kind != MPSX_CPU_NARROW_KEYS;
    int64_t size = mpsx_cpu_entry_size(row->kind), kept = 0;
    int64_t samples = INT64_C(2) << (63 - __builtin_clzll((uint64_t)row->length)) / 2;
    double expected = (double)(samples * job->count) / (double)row->length;
    mpsx_cpu_sample_entries(row, spare, entries, samples);
    for (int64_t rank = (int64_t)(expected + 2 * sqrt(expected)) + 2; kept < job->count;
         rank *= 3) {
        int64_t bound = rank < samples ? mpsx_cpu_entry_at(are_wide, spare, rank) : INT64_MAX;
        bound |= row->dropped ? UINT32_MAX : 0;
        if (bound >= (are_wide ? INT64_MAX : INT32_MAX)) {
            *are_exact = mpsx_cpu_load_entries(row, entries, 0, row->length);
            return row->length;
        }
        kept = 0;
        for (int64_t start = 0; start < row->length; start += MPSX_CPU_CHUNK) {
            _Alignas(64) char chunk[MPSX_CPU_CHUNK * sizeof(int64_t)];
            int64_t some = mpsx_min(MPSX_CPU_CHUNK, row->length - start);
            *are_exact &= mpsx_cpu_load_entries(row, chunk, start, some);
            kept += mpsx_cpu_isa.partition(entries + kept * size, chunk, are_wide, some, bound + 1);
        }
    }
    return kept;
}

static void sort_row(const sort_job *job, mpsx_cpu_keyed_row *row, char *entries, char *spare) {
    int64_t listed = row->length;
    bool are_exact = true;
    mpsx_cpu_fit_keys(row, row->length);
    if (shortlists(job)) {
        listed = load_shortlist(job, row, entries, spare, &are_exact);
    } else {
        are_exact = mpsx_cpu_load_entries(row, entries, 0, listed);
    }
    mpsx_cpu_sort_entries(row->kind, spare, entries, spare, listed);
    mpsx_cpu_settle_ties(row, spare, entries, listed);
    mpsx_cpu_store_results(row, spare, 0, job->count);
    if (!are_exact) {
        mpsx_cpu_restore_bits(row, job->count);
    }
}

static void next_row(mpsx_cpu_keyed_row *row) {
    row->source.first += row->length;
    row->out.first += row->length;
}

/* They follow one another in the row's lines, where each has room for all its results. */
static void sort_adjacent_rows(const sort_job *job, mpsx_cpu_keyed_row row, int64_t rows,
                               char *entries, char *spare) {
    if (!is_short(job)) {
        for (; rows > 0; rows--, next_row(&row)) {
            sort_row(job, &row, entries, spare);
        }
        return;
    }
    int64_t length = row.length, size = mpsx_cpu_entry_size(row.kind);
    mpsx_cpu_fit_keys(&row, rows * length);
    bool are_exact = mpsx_cpu_load_entries(&row, entries, 0, rows * length);
    mpsx_cpu_isa.sort_short_rows(spare, entries, size == 8, rows, length);
    mpsx_cpu_keyed_row each = row;
    for (int64_t i = 0; row.dropped > 0 && i < rows; i++, next_row(&each)) {
        mpsx_cpu_settle_ties(&each, spare + i * length * size, entries, length);
    }
    mpsx_cpu_store_results(&row, spare, 0, rows * length);
    for (; !are_exact && rows > 0; rows--, next_row(&row)) {
        mpsx_cpu_restore_bits(&row, job->count);
    }
}

static mpsx_cpu_line line_at(char *address, mpsx_dtype dtype) {
    return (mpsx_cpu_line){.address = address, .stride = 1, .dtype = dtype};
}

/* `row` is the block's first. A block that is not dense goes through a buffer that is. */
static void sort_block(const sort_job *job, mpsx_cpu_keyed_row row, int64_t *extents,
                       char *buffers) {
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    int32_t rank = source->rank;
    int64_t rows = mpsx_shape_size(rank - 1, extents), strides[MPSX_MAX_RANK];
    char *results = mpsx_cpu_line_address(&row.out);
    if (rows == 1) {
        sort_row(job, &row, buffers, buffers + job->list_bytes);
        return;
    }
    mpsx_cpu_move move;
    if (!mpsx_cpu_is_dense(rank, extents, source->strides)) {
        mpsx_cpu_plan_move(&move, row.order.size, rank, extents, NULL, source->strides);
        mpsx_cpu_run_move(&move, buffers + 2 * job->list_bytes, mpsx_cpu_line_address(&row.source));
        row.source = line_at(buffers + 2 * job->list_bytes, source->dtype);
    }
    bool is_direct = job->count == row.length && mpsx_cpu_is_dense(rank, extents, out->strides);
    row.out = is_direct ? row.out : line_at(buffers + 3 * job->list_bytes, out->dtype);
    sort_adjacent_rows(job, row, rows, buffers, buffers + job->list_bytes);
    if (!is_direct) {
        for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= extents[axis--]) {
            strides[axis] = stride;
        }
        extents[rank - 1] = job->count;
        mpsx_cpu_plan_move(&move, mpsx_item_size(out->dtype), rank, extents, out->strides, strides);
        mpsx_cpu_run_move(&move, results, row.out.address);
    }
}

static mpsx_cpu_keyed_row find_block(const sort_job *job, int64_t block, int64_t *extents) {
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    mpsx_cpu_keyed_row row = job->row;
    row.source = mpsx_cpu_view_row(source, 0);
    row.out = mpsx_cpu_view_row(out, 0);
    for (int32_t axis = source->rank - 1; axis >= 0; block /= job->grid[axis--]) {
        int64_t start = block % job->grid[axis] * job->extents[axis];
        extents[axis] = mpsx_min(job->extents[axis], source->shape[axis] - start);
        row.source.first += start * source->strides[axis];
        row.out.first += start * out->strides[axis];
    }
    return row;
}

static void sort_blocks(const void *argument, int64_t begin, int64_t end, void *buffers) {
    for (int64_t extents[MPSX_MAX_RANK]; begin < end; begin++) {
        sort_block(argument, find_block(argument, begin, extents), extents, buffers);
    }
}

static void work_on_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const sort_job *job = argument;
    sort_blocks(job, job->blocks * begin / job->workers, job->blocks * end / job->workers,
                job->shared + begin * 2 * job->list_bytes);
}

static void cut_into_blocks(sort_job *job, int64_t threads) {
    const mpsx_view *source = &job->command->source;
    int32_t last = source->rank - 1;
    int64_t length = job->row.length, capacity = is_short(job) ? SHORT_BLOCK : length;
    if (mpsx_cpu_densest_axis(source) != last) {
        int64_t rows = mpsx_min(NEIGHBOURS, mpsx_shape_size(last, source->shape) / threads);
        capacity = mpsx_max(capacity, mpsx_min(rows * length, LARGEST_BLOCK));
    }
    for (int32_t axis = 0; axis <= last; axis++) {
        job->extents[axis] = axis == last ? length : 1;
    }
    mpsx_cpu_grow_block(source->rank, source->shape, job->extents, 0, last, capacity, 1);
    for (int32_t axis = 0; axis <= last; axis++) {
        job->grid[axis] = mpsx_divide_up(source->shape[axis], job->extents[axis]);
    }
    job->blocks = mpsx_shape_size(last, job->grid);
    int64_t entries = mpsx_shape_size(source->rank, job->extents);
    job->list_bytes = mpsx_round_up(entries * mpsx_cpu_entry_size(job->row.kind), 64);
}

void mpsx_cpu_run_sort(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_sort_command *sort = &step->command->sort;
    sort_job job = {
        .command = sort,
        .row.length = mpsx_cpu_row_length(&sort->source),
        .row.order = mpsx_cpu_order_of(sort->source.dtype, sort->descending),
        .row.kind = sort->gives_indices                  ? MPSX_CPU_KEYS_AND_COLUMNS
                    : mpsx_bits(sort->source.dtype) > 32 ? MPSX_CPU_WIDE_KEYS
                                                         : MPSX_CPU_NARROW_KEYS,
        .count = mpsx_cpu_row_length(&sort->out),
    };
    int64_t threads = mpsx_cpu_width(context), extents[MPSX_MAX_RANK];
    cut_into_blocks(&job, threads);
    double cost = ELEMENT_COST * (double)mpsx_shape_size(sort->source.rank, job.extents);
    if (2 * job.blocks <= threads && job.row.length >= SHORTEST_SHARED_ROW && !shortlists(&job)) {
        for (int64_t block = 0; block < job.blocks; block++) {
            mpsx_cpu_keyed_row row = find_block(&job, block, extents);
            mpsx_cpu_sort_long_row(&row, job.count, context);
        }
    } else if (2 * job.list_bytes <= MPSX_CPU_TASK_SCRATCH_SIZE) {
        mpsx_cpu_parallel(context, job.blocks, cost, sort_blocks, &job);
    } else {
        job.workers = mpsx_min(job.blocks, threads);
        if (mpsx_cpu_reserve(context, job.workers * 2 * job.list_bytes)) {
            job.shared = context->shared;
            mpsx_cpu_parallel(context, job.workers, cost, work_on_rows, &job);
        }
    }
}

static void search_row(const void *argument, const mpsx_cpu_walk *at, int64_t start,
                       int64_t count) {
    const mpsx_search_command *search = argument;
    mpsx_cpu_line sorted = mpsx_cpu_view_row(&search->sorted, 0);
    mpsx_cpu_order order = mpsx_cpu_order_of(sorted.dtype, false);
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        _Alignas(64) char keys[MPSX_CPU_CHUNK * sizeof(int64_t)];
        int64_t places[MPSX_CPU_CHUNK], some = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_line values = mpsx_cpu_row_from(&search->values, at->offsets[1], start);
        mpsx_cpu_line out = mpsx_cpu_row_from(&search->out, at->offsets[0], start);
        mpsx_cpu_load_keys(keys, values, &order, some);
        mpsx_cpu_isa.search_keys(places, mpsx_cpu_line_address(&sorted), sorted.stride,
                                 search->sorted.shape[0], &order, keys, some, search->counts_equal);
        mpsx_cpu_store_integers(&out, places, some);
    }
}

void mpsx_cpu_run_search(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_search_command *search = &step->command->search;
    int32_t probes = 64 - __builtin_clzll((uint64_t)search->sorted.shape[0]);
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&search->out, &search->values}, 2,
                      PROBE_COST * probes, search_row, search);
}
