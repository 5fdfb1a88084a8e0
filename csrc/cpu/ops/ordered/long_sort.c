/* A sample sort. Each piece of the row makes the first splits of a quicksort, all with the same
 * pivots. A bucket then collects its part of every piece, and is sorted alone. */
#include "cpu/ops/ordered/long_sort.h"

#define MOST_BUCKETS 256
#define BUCKETS_PER_THREAD 4
#define SMALLEST_BUCKET 1024
#define SAMPLES_PER_BUCKET 16
#define ENTRY_COST 2.0

typedef struct {
    const mpsx_cpu_keyed_row *row;
    int64_t count, size, pieces, buckets;
    int64_t pivots[MOST_BUCKETS]; /* the least entry that each bucket takes */
    char *lists[3];               /* of entries; the pieces end up in the first */
    int64_t *starts;              /* of each bucket's part, piece after piece */
    atomic_bool *is_lossy;
} long_job;

/* Splits entries among `buckets` buckets, whose first has the part numbered `part`. */
static void split(const long_job *job, char *from, char *to, int64_t part, int64_t buckets,
                  int64_t start, int64_t count) {
    if (buckets == 1) {
        job->starts[part] = start;
        return;
    }
    int64_t half = buckets / 2, offset = start * job->size;
    int64_t less = mpsx_cpu_isa.partition(to + offset, from + offset, job->size == 8, count,
                                          job->pivots[part % job->buckets + half]);
    split(job, to, from, part, half, start, less);
    split(job, to, from, part + half, half, start + less, count - less);
}

static void split_pieces(const void *argument, int64_t piece, int64_t end, void *scratch) {
    (void)scratch;
    const long_job *job = argument;
    int32_t first = __builtin_ctzll((uint64_t)job->buckets) % 2;
    for (; piece < end; piece++) {
        int64_t start = job->row->length * piece / job->pieces;
        int64_t count = job->row->length * (piece + 1) / job->pieces - start;
        if (!mpsx_cpu_load_entries(job->row, job->lists[first] + start * job->size, start, count)) {
            *job->is_lossy = true;
        }
        split(job, job->lists[first], job->lists[!first], piece * job->buckets, job->buckets, start,
              count);
    }
}

static void sort_bucket(const long_job *job, int64_t bucket, char *scratch) {
    const int64_t *starts = job->starts;
    int64_t size = job->size, parts = job->pieces * job->buckets, place = 0, length = 0;
    for (int64_t part = bucket; part < parts; part += job->buckets) {
        place += starts[part] - starts[part - bucket];
        length += starts[part + 1] - starts[part];
    }
    if (place >= job->count) {
        return;
    }
    int64_t room = MPSX_CPU_TASK_SCRATCH_SIZE / 2;
    char *entries = length * size <= room ? scratch : job->lists[1] + place * size;
    char *spare = length * size <= room ? scratch + room : job->lists[2] + place * size;
    for (int64_t part = bucket, done = 0; part < parts; part += job->buckets) {
        int64_t bytes = (starts[part + 1] - starts[part]) * size;
        memcpy(entries + done, job->lists[0] + starts[part] * size, (size_t)bytes);
        done += bytes;
    }
    /* Columns are no longer in order, so they count as part of the keys. */
    mpsx_cpu_sort_entries(size == 8 ? MPSX_CPU_WIDE_KEYS : MPSX_CPU_NARROW_KEYS, spare, entries,
                          spare, length);
    mpsx_cpu_settle_ties(job->row, spare, entries, length);
    mpsx_cpu_store_results(job->row, spare, place, mpsx_min(length, job->count - place));
}

static void sort_buckets(const void *argument, int64_t bucket, int64_t end, void *scratch) {
    for (; bucket < end; bucket++) {
        sort_bucket(argument, bucket, scratch);
    }
}

void mpsx_cpu_sort_long_row(mpsx_cpu_keyed_row *row, int64_t count, mpsx_cpu_context *context) {
    atomic_bool is_lossy = false;
    int64_t threads = mpsx_cpu_width(context);
    long_job job = {row, count, mpsx_cpu_entry_size(row->kind), .buckets = 2,
                    .is_lossy = &is_lossy};
    while (job.buckets < mpsx_min(MOST_BUCKETS, BUCKETS_PER_THREAD * threads) &&
           2 * job.buckets * SMALLEST_BUCKET <= row->length) {
        job.buckets *= 2;
    }
    job.pieces = mpsx_min(threads, job.buckets);
    int64_t list_bytes = mpsx_round_up(row->length * job.size, 64),
            parts = job.pieces * job.buckets;
    if (!mpsx_cpu_reserve(context, 3 * list_bytes + (parts + 1) * (int64_t)sizeof(int64_t))) {
        return;
    }
    for (int32_t i = 0; i < 3; i++) {
        job.lists[i] = context->shared + i * list_bytes;
    }
    job.starts = (int64_t *)(context->shared + 3 * list_bytes);
    job.starts[parts] = row->length;

    mpsx_cpu_fit_keys(row, row->length);
    mpsx_cpu_sample_entries(row, job.lists[0], job.lists[1], job.buckets * SAMPLES_PER_BUCKET);
    for (int64_t bucket = 1; bucket < job.buckets; bucket++) {
        job.pivots[bucket] =
            mpsx_cpu_entry_at(job.size == 8, job.lists[0], bucket * SAMPLES_PER_BUCKET);
    }
    double cost = ENTRY_COST * (double)row->length;
    mpsx_cpu_parallel(context, job.pieces, cost / (double)job.pieces, split_pieces, &job);
    mpsx_cpu_parallel(context, job.buckets, cost / (double)job.buckets, sort_buckets, &job);
    if (is_lossy) {
        mpsx_cpu_restore_bits(row, count);
    }
}
