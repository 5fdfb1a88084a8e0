/* Sorting and searching. Short rows go through a network, a bundle at a time with one in each lane.
 * Longer ones get a radix sort, unless so few elements are wanted that most can be passed over. */
#include "cpu/ops/ordered/entries.h"
#include "cpu/ops/ordered/keys.h"
#include "cpu/ops/step.h"

#define LONGEST_NARROW_NETWORK 1024
#define LONGEST_WIDE_NETWORK 256
#define MOST_LANES 16
#define FEWEST_NEWCOMERS 8
#define ELEMENT_COST 5.0
#define PROBE_COST 1.5

typedef struct {
    const mpsx_sort_command *command;
    int64_t rows, length, count;
    int32_t key_bits;
    bool is_narrow;    /* whether the results follow from the keys alone */
    int64_t capacity;  /* entries that a row has at once, which is less than `length` to select */
    int64_t bundle;    /* rows that are sorted together */
    int64_t row_bytes; /* of buffers */
    /* Where a task's scratch is too small, the rows are divided among a few workers. */
    char *shared;
    int64_t workers;
} sort_job;

typedef struct {
    mpsx_cpu_line source, out;
    uint64_t *entries, *spare, *keys;
    uint32_t *columns; /* of the keys, when selecting */
    mpsx_cpu_long_keys whole;
} row;

static bool selects(const sort_job *job) {
    return job->capacity < job->length;
}

static row row_at(const sort_job *job, const mpsx_cpu_walk *walk, char *buffers) {
    uint64_t *entries = (uint64_t *)buffers, *third = entries + 2 * job->capacity;
    return (row){
        .source = mpsx_cpu_view_row(&job->command->source, walk->offsets[0]),
        .out = mpsx_cpu_view_row(&job->command->out, walk->offsets[1]),
        .entries = entries,
        .spare = entries + job->capacity,
        .keys = selects(job) || job->key_bits > 32 ? third : entries,
        .columns = selects(job) ? (uint32_t *)(third + job->capacity) : NULL,
    };
}

#define PICK(Element)                                                                              \
    for (int64_t index = 0; index < count; index++) {                                              \
        ((Element *)out)[index * out_stride] =                                                     \
            ((const Element *)source)[(uint32_t)sorted[index] * stride];                           \
    }

/* The low half of each entry is a column. */
static void store_picks(const sort_job *job, const row *at, const uint64_t *sorted) {
    char *out = mpsx_cpu_line_address(&at->out);
    const char *source = mpsx_cpu_line_address(&at->source);
    int64_t out_stride = at->out.stride, stride = at->source.stride, count = job->count;
    if (job->command->gives_indices) {
        for (int64_t index = 0; index < count; index++) {
            ((int64_t *)out)[index * out_stride] = (uint32_t)sorted[index];
        }
    } else if (job->key_bits == 8) {
        PICK(uint8_t)
    } else if (job->key_bits == 16) {
        PICK(uint16_t)
    } else if (job->key_bits == 32) {
        PICK(uint32_t)
    } else {
        PICK(uint64_t)
    }
}

/* Of the row's first `count` keys. */
static uint64_t *sorted_entries(const sort_job *job, const row *at, int64_t count) {
    mpsx_cpu_long_keys whole = mpsx_cpu_make_entries(at->entries, at->keys, count, job->key_bits);
    uint64_t *sorted = mpsx_cpu_sort_wide(at->entries, at->spare, count, job->key_bits);
    mpsx_cpu_settle_ties(sorted, sorted == at->entries ? at->spare : at->entries, count, &whole);
    return sorted;
}

static bool load_narrow(const sort_job *job, const row *at) {
    return mpsx_cpu_load_narrow_keys((uint32_t *)at->entries, &at->source, job->length,
                                     job->command->descending);
}

static void sort_row(const sort_job *job, const row *at) {
    if (job->is_narrow && load_narrow(job, at)) {
        uint32_t *keys = (uint32_t *)at->entries;
        keys = mpsx_cpu_sort_narrow(keys, keys + job->length, job->length, job->key_bits);
        mpsx_cpu_store_narrow_keys(&at->out, keys, job->count, job->command->descending);
        return;
    }
    mpsx_cpu_load_keys(at->keys, &at->source, job->length, job->command->descending);
    store_picks(job, at, sorted_entries(job, at, job->length));
}

/* Leaves the best of the candidates, in order, and returns their columns. */
static const uint64_t *keep_best(const sort_job *job, const row *at, int64_t candidates) {
    uint64_t *sorted = sorted_entries(job, at, candidates);
    uint64_t *keys = sorted == at->entries ? at->spare : at->entries;
    for (int64_t index = 0; index < job->count; index++) {
        keys[index] = at->keys[(uint32_t)sorted[index]];
        sorted[index] = at->columns[(uint32_t)sorted[index]];
    }
    for (int64_t index = 0; index < job->count; index++) {
        at->keys[index] = keys[index];
        at->columns[index] = (uint32_t)sorted[index];
    }
    return sorted;
}

/* Only what beats the worst of the best so far becomes a candidate. */
static void select_in_row(const sort_job *job, const row *at) {
    int64_t candidates = job->capacity;
    mpsx_cpu_load_keys(at->keys, &at->source, candidates, job->command->descending);
    for (int64_t column = 0; column < candidates; column++) {
        at->columns[column] = (uint32_t)column;
    }
    uint64_t worst = UINT64_MAX;
    for (int64_t start = candidates; start < job->length; start += MPSX_CPU_CHUNK) {
        uint64_t keys[MPSX_CPU_CHUNK];
        int64_t some = mpsx_min(MPSX_CPU_CHUNK, job->length - start);
        mpsx_cpu_line line = mpsx_cpu_line_from(at->source, start);
        mpsx_cpu_load_keys(keys, &line, some, job->command->descending);
        for (int64_t index = 0; index < some; index++) {
            if (__builtin_expect(keys[index] >= worst, 1)) {
                continue;
            }
            if (candidates == job->capacity) {
                keep_best(job, at, candidates);
                candidates = job->count;
                worst = at->keys[candidates - 1];
            }
            at->keys[candidates] = keys[index];
            at->columns[candidates++] = (uint32_t)(start + index);
        }
    }
    store_picks(job, at, keep_best(job, at, candidates));
}

/* The network compares signed integers, so the top bit is flipped on the way in and out. */
#define THROUGH_NETWORK(Entry, job, rows, count, vectors)                                          \
    do {                                                                                           \
        const Entry top = (Entry)1 << (8 * sizeof(Entry) - 1);                                     \
        int64_t lanes = job->bundle, length = job->length,                                         \
                kept = job->key_bits > 32 ? length : job->count;                                   \
        for (int64_t lane = 0; lane < count; lane++) {                                             \
            const Entry *own = (const Entry *)rows[lane].entries;                                  \
            for (int64_t index = 0; index < length; index++) {                                     \
                ((Entry *)vectors)[index * lanes + lane] = own[index] ^ top;                       \
            }                                                                                      \
        }                                                                                          \
        mpsx_cpu_isa.sort_lanes(vectors, length, sizeof(Entry) == 8);                              \
        for (int64_t lane = 0; lane < count; lane++) {                                             \
            Entry *own = (Entry *)rows[lane].entries;                                              \
            for (int64_t index = 0; index < kept; index++) {                                       \
                own[index] = ((const Entry *)vectors)[index * lanes + lane] ^ top;                 \
            }                                                                                      \
        }                                                                                          \
    } while (0)

static void sort_bundle(const sort_job *job, row *rows, int64_t count, void *vectors) {
    if (job->is_narrow) {
        bool is_exact[MOST_LANES];
        for (int64_t lane = 0; lane < count; lane++) {
            is_exact[lane] = load_narrow(job, &rows[lane]);
        }
        THROUGH_NETWORK(uint32_t, job, rows, count, vectors);
        for (int64_t lane = 0; lane < count; lane++) {
            if (is_exact[lane]) {
                mpsx_cpu_store_narrow_keys(&rows[lane].out, (uint32_t *)rows[lane].entries,
                                           job->count, job->command->descending);
            } else {
                sort_row(job, &rows[lane]);
            }
        }
        return;
    }
    for (row *at = rows; at < rows + count; at++) {
        mpsx_cpu_load_keys(at->keys, &at->source, job->length, job->command->descending);
        at->whole = mpsx_cpu_make_entries(at->entries, at->keys, job->length, job->key_bits);
    }
    THROUGH_NETWORK(uint64_t, job, rows, count, vectors);
    for (row *at = rows; at < rows + count; at++) {
        mpsx_cpu_settle_ties(at->entries, at->spare, job->length, &at->whole);
        store_picks(job, at, at->entries);
    }
}

static void sort_bundles(const void *argument, int64_t begin, int64_t end, void *buffers) {
    const sort_job *job = argument;
    const mpsx_view *source = &job->command->source;
    mpsx_cpu_walk walk;
    mpsx_cpu_walk_start(&walk, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, job->command->out.strides},
                        begin * job->bundle);
    for (; begin < end; begin++) {
        row rows[MOST_LANES];
        int64_t count = mpsx_min(job->bundle, job->rows - begin * job->bundle), lane = 0;
        do {
            rows[lane] = row_at(job, &walk, (char *)buffers + lane * job->row_bytes);
            mpsx_cpu_walk_next(&walk);
        } while (++lane < count);
        if (job->bundle > 1) {
            sort_bundle(job, rows, count, (char *)buffers + job->bundle * job->row_bytes);
        } else if (selects(job)) {
            select_in_row(job, rows);
        } else {
            sort_row(job, rows);
        }
    }
}

static void work_on_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const sort_job *job = argument;
    sort_bundles(job, job->rows * begin / job->workers, job->rows * end / job->workers,
                 job->shared + begin * job->row_bytes);
}

static void choose_method(sort_job *job) {
    int64_t capacity = job->count + mpsx_max(job->count, FEWEST_NEWCOMERS);
    int64_t lanes = job->is_narrow ? mpsx_cpu_isa.lanes : mpsx_cpu_isa.lanes / 2;
    int64_t longest = job->is_narrow ? LONGEST_NARROW_NETWORK : LONGEST_WIDE_NETWORK;
    bool suits_network =
        job->length <= longest * mpsx_min(job->key_bits, 32) / 32 && 2 * job->rows > lanes;
    job->capacity = capacity * (suits_network ? 8 : 4) <= job->length ? capacity : job->length;
    job->bundle = suits_network && !selects(job) ? lanes : 1;
    int64_t lists = selects(job) ? 4 : job->key_bits > 32 ? 3 : 2;
    job->row_bytes = mpsx_round_up(lists * job->capacity * (int64_t)sizeof(uint64_t), 64);
}

void mpsx_cpu_run_sort(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_sort_command *sort = &step->command->sort;
    sort_job job = {
        .command = sort,
        .rows = mpsx_shape_size(sort->source.rank - 1, sort->source.shape),
        .length = mpsx_cpu_row_length(&sort->source),
        .count = mpsx_cpu_row_length(&sort->out),
        .key_bits = mpsx_bits(sort->source.dtype),
        .is_narrow = !sort->gives_indices && mpsx_bits(sort->source.dtype) <= 32,
    };
    choose_method(&job);
    double cost = ELEMENT_COST * (double)(job.length * job.bundle);
    if (job.row_bytes <= MPSX_CPU_TASK_SCRATCH_SIZE) {
        mpsx_cpu_parallel(context, mpsx_divide_up(job.rows, job.bundle), cost, sort_bundles, &job);
        return;
    }
    job.workers = mpsx_min(job.rows, mpsx_cpu_width(context));
    if (mpsx_cpu_reserve(context, job.workers * job.row_bytes)) {
        job.shared = context->shared;
        mpsx_cpu_parallel(context, job.workers, cost, work_on_rows, &job);
    }
}

static void search_row(const void *argument, const mpsx_cpu_walk *at, int64_t start,
                       int64_t count) {
    const mpsx_search_command *search = argument;
    mpsx_cpu_line sorted = mpsx_cpu_view_row(&search->sorted, 0);
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        uint64_t keys[MPSX_CPU_CHUNK];
        int64_t places[MPSX_CPU_CHUNK], some = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_line values = mpsx_cpu_row_from(&search->values, at->offsets[1], start);
        mpsx_cpu_line out = mpsx_cpu_row_from(&search->out, at->offsets[0], start);
        mpsx_cpu_load_keys(keys, &values, some, false);
        mpsx_cpu_search_keys(places, &sorted, search->sorted.shape[0], keys, some,
                             search->counts_equal);
        mpsx_cpu_store_integers(&out, places, some);
    }
}

void mpsx_cpu_run_search(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_search_command *search = &step->command->search;
    int32_t probes = 64 - __builtin_clzll((uint64_t)search->sorted.shape[0]);
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&search->out, &search->values}, 2,
                      PROBE_COST * probes, search_row, search);
}
