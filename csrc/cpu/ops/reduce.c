/* Reductions of expressions.
 *
 * The axes are put in three runs: outer results, terms, and inner results. With no inner results, a
 * block is rows of terms, each of which is folded. Otherwise each term has a row of results, and
 * the columns are folded; but where those rows are narrow, whole blocks are first joined. */
#include "core/base/functions.h"
#include "cpu/access/evaluator.h"
#include "cpu/ops/step.h"

#define SHORTEST_FOLDED_FLOATS 8
#define SHORTEST_FOLDED_INTEGERS 24
#define FEWEST_JOINED_ELEMENTS 512
#define LONG_PIECE 256
#define NARROW_ROW_BYTES 64
/* A lone source needs no registers, so its blocks can be larger. */
#define LONE_SOURCE_BLOCK_BYTES (64 << 10)
/* The terms of a column in one block, which are added one after another. */
#define FEWEST_COLUMN_TERMS 8
#define MOST_COLUMN_TERMS 128
#define BLOCK_COST 30.0
#define LEAST_SLICE_COST 10e3
#define PARTS_PER_THREAD 4

typedef struct {
    mpsx_cpu_tiling tiling;
    mpsx_dtype dtype; /* in which terms are joined */
    enum { FOLD_ROWS, FOLD_COLUMNS, JOIN_BLOCKS } method;
    /* Counts of blocks. Where there are few of results, their terms are cut into slices. */
    int64_t outer, terms, inner, slices;
    char *partials; /* the results of each slice of each block of results */
    int64_t partial_size;
} reduce_job;

static void go_to(const reduce_job *job, mpsx_cpu_evaluator *evaluator, int64_t result,
                  int64_t term) {
    int64_t outer = job->inner == 1 ? result : result / job->inner;
    mpsx_cpu_go_to_block(evaluator, (outer * job->terms + term - outer) * job->inner + result);
}

/* Joins `rows` rows of results into the first. */
static void join_rows(const reduce_job *job, char *values, int64_t rows, int64_t length) {
    mpsx_elementwise join = mpsx_reductions[job->tiling.command->reduction].join;
    for (; rows > 1; rows -= rows / 2) {
        const char *upper = values + (rows - rows / 2) * length * mpsx_item_size(job->dtype);
        mpsx_cpu_combine(join, job->dtype, values, values, upper, rows / 2 * length);
    }
}

/* The present block of `out`, without the axes that it repeats along. */
typedef struct {
    mpsx_cpu_block_view view;
    int64_t extents[MPSX_MAX_RANK], count;
} out_block;

static void find_out(const mpsx_cpu_evaluator *evaluator, out_block *out) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        out->extents[axis] = tiling->strides[0][axis] != 0 ? evaluator->routine->extents[axis] : 1;
    }
    out->count = mpsx_shape_size(tiling->rank, out->extents);
    out->view = (mpsx_cpu_block_view){evaluator->slots[0], tiling->command->out.dtype, tiling->rank,
                                      out->extents, tiling->strides[0]};
}

typedef struct {
    mpsx_cpu_accumulator totals;
    _Alignas(64) char folded[MPSX_CPU_ACCUMULATOR_BYTES];
} workspace;

/* The evaluator is at the block of term `first`, which has `length` results. */
static char *join_terms(const reduce_job *job, mpsx_cpu_evaluator *evaluator, int64_t result,
                        int64_t first, int64_t end, int64_t length, workspace *room) {
    const mpsx_cpu_tiling *tiling = &job->tiling;
    mpsx_reduction reduction = tiling->command->reduction;
    const mpsx_cpu_folds *folds = &mpsx_cpu_isa.folds[reduction][job->dtype];
    int64_t rows =
        job->method == JOIN_BLOCKS ? mpsx_shape_size(tiling->row_axis, tiling->extents) : 1;
    mpsx_cpu_accumulator_start(&room->totals, reduction, job->dtype, rows * length);
    for (int64_t term = first; term < end; term++) {
        if (term > first) {
            go_to(job, evaluator, result, term);
        }
        mpsx_cpu_terms terms = mpsx_cpu_evaluate_terms(evaluator);
        if (job->method == JOIN_BLOCKS) {
            mpsx_cpu_accumulator_add(&room->totals, terms.values, terms.rows * terms.length);
            continue;
        }
        (job->method == FOLD_ROWS ? folds->rows : folds->columns)(room->folded, &terms);
        if (end - first == 1) {
            return room->folded;
        }
        mpsx_cpu_accumulator_add(&room->totals, room->folded, length);
    }
    char *joined = mpsx_cpu_accumulator_finish(&room->totals);
    join_rows(job, joined, rows, length);
    return joined;
}

static void store(const out_block *out, char *results, void *spare) {
    /* Bools were joined as bytes, and any that is not 0 is true. */
    for (int64_t index = 0; out->view.dtype == MPSX_BOOL && index < out->count; index++) {
        results[index] = results[index] != 0;
    }
    mpsx_cpu_write_block(&out->view, results, spare);
}

static void reduce_slices(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const reduce_job *job = argument;
    workspace *room = scratch;
    mpsx_cpu_evaluator evaluator;
    mpsx_cpu_start_evaluator(&evaluator, &job->tiling, room + 1);
    for (int64_t item = begin; item < end; item++) {
        int64_t result = item / job->slices, slice = item % job->slices;
        int64_t first = job->terms * slice / job->slices;
        go_to(job, &evaluator, result, first);
        out_block out;
        find_out(&evaluator, &out);
        char *results = join_terms(job, &evaluator, result, first,
                                   job->terms * (slice + 1) / job->slices, out.count, room);
        if (job->slices == 1) {
            store(&out, results, evaluator.slots[MPSX_CPU_SPARE]);
        } else {
            memcpy(job->partials + item * job->partial_size, results,
                   (size_t)(out.count * mpsx_item_size(job->dtype)));
        }
    }
}

static void join_slices(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const reduce_job *job = argument;
    mpsx_elementwise join = mpsx_reductions[job->tiling.command->reduction].join;
    mpsx_cpu_evaluator evaluator;
    mpsx_cpu_start_evaluator(&evaluator, &job->tiling, scratch);
    for (int64_t result = begin; result < end; result++) {
        go_to(job, &evaluator, result, 0);
        out_block out;
        find_out(&evaluator, &out);
        char *first = job->partials + result * job->slices * job->partial_size;
        for (int64_t slice = 1; slice < job->slices; slice++) {
            mpsx_cpu_combine(join, job->dtype, first, first, first + slice * job->partial_size,
                             out.count);
        }
        store(&out, first, evaluator.slots[MPSX_CPU_SPARE]);
    }
}

/* Sets `order`, and returns how many axes of results go before the terms. */
static int32_t order_axes(reduce_job *job, const mpsx_view *out, int32_t *order) {
    int32_t last = out->rank - 1, kept[MPSX_MAX_RANK], kept_count = 0, count = 0;
    int64_t terms = 1;
    for (int32_t axis = 0; axis <= last; axis++) {
        if (out->strides[axis] != 0) {
            kept[kept_count++] = axis;
        } else {
            terms *= out->shape[axis];
        }
    }
    int64_t shortest =
        mpsx_is_float(out->dtype) ? SHORTEST_FOLDED_FLOATS : SHORTEST_FOLDED_INTEGERS;
    bool folds_rows = kept_count == 0 || (out->strides[last] == 0 && terms >= shortest);
    job->method = folds_rows ? FOLD_ROWS : FOLD_COLUMNS;
    int32_t outer = kept_count;
    for (int64_t joined = terms; !folds_rows && outer > 0; joined *= out->shape[kept[--outer]]) {
        if (outer < kept_count && joined >= FEWEST_JOINED_ELEMENTS) {
            break;
        }
    }
    for (int32_t i = 0; i < outer; i++) {
        order[count++] = kept[i];
    }
    for (int32_t axis = 0; axis <= last; axis++) {
        if (out->strides[axis] == 0) {
            order[count++] = axis;
        }
    }
    for (int32_t i = outer; i < kept_count; i++) {
        order[count++] = kept[i];
    }
    return outer;
}

static void choose_blocks(reduce_job *job, int32_t outer_rank) {
    mpsx_cpu_tiling *tiling = &job->tiling;
    int32_t rank = tiling->rank, inner = outer_rank, size = mpsx_item_size(job->dtype);
    int64_t terms = 1, most_results = MPSX_CPU_ACCUMULATOR_BYTES / size;
    for (; inner < rank && tiling->strides[0][inner] == 0; inner++) {
        terms *= tiling->shape[inner];
    }
    const mpsx_expression_command *command = tiling->command;
    bool is_lone =
        command->node_count == 1 && command->source_count == 1 && tiling->strides[1][rank - 1] == 1;
    int64_t capacity = is_lone ? LONE_SOURCE_BLOCK_BYTES / size : tiling->capacity;
    tiling->gives_terms = tiling->takes_any_terms = true;
    if (job->method == FOLD_ROWS) {
        tiling->row_axis = outer_rank;
        /* Pieces of a row that lie apart would have to be copied together. */
        int64_t piece = tiling->shape[rank - 1];
        capacity = piece < terms && piece >= LONG_PIECE ? mpsx_min(capacity, piece) : capacity;
        mpsx_cpu_grow_tiling(tiling, 0, rank, mpsx_min(capacity, most_results * terms));
        return;
    }
    tiling->row_axis = inner;
    /* Terms that lie side by side go in one block, which then uses whole cache lines. */
    bool are_adjacent = command->out.strides[rank - 1] == 0;
    int64_t rows = are_adjacent ? terms : mpsx_min(terms, is_lone ? FEWEST_COLUMN_TERMS : 2);
    mpsx_cpu_grow_tiling(tiling, inner, rank, mpsx_min(capacity / rows, most_results));
    int64_t length = mpsx_shape_size(rank, tiling->extents);
    if (length * size < NARROW_ROW_BYTES && terms > MOST_COLUMN_TERMS) {
        job->method = JOIN_BLOCKS;
        tiling->takes_any_terms = false;
        mpsx_cpu_grow_tiling(tiling, outer_rank, inner, tiling->capacity / 2);
    } else {
        mpsx_cpu_grow_tiling(tiling, outer_rank, inner,
                             mpsx_min(capacity, length * MOST_COLUMN_TERMS));
    }
}

void mpsx_cpu_run_reduce(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_expression_command *command = &step->command->expression;
    reduce_job job;
    mpsx_cpu_tiling *tiling = &job.tiling;
    job.dtype =
        command->out.dtype == MPSX_BOOL ? MPSX_UINT8 : mpsx_cpu_working_dtype(command->out.dtype);
    int32_t order[MPSX_MAX_RANK], outer_rank = order_axes(&job, &command->out, order);
    mpsx_cpu_start_tiling(tiling, command, order);
    choose_blocks(&job, outer_rank);

    job.outer = job.terms = job.inner = 1;
    job.partial_size = mpsx_item_size(job.dtype);
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        bool is_kept = tiling->strides[0][axis] != 0;
        *(!is_kept            ? &job.terms
          : axis < outer_rank ? &job.outer
                              : &job.inner) *= tiling->grid[axis];
        job.partial_size *= is_kept ? tiling->extents[axis] : 1;
    }
    int64_t results = job.outer * job.inner, width = mpsx_cpu_width(context);
    double block_size = (double)mpsx_shape_size(tiling->rank, tiling->extents);
    double cost = (double)job.terms * (BLOCK_COST + tiling->element_cost * block_size);
    job.slices = width == 1 ? 1 : mpsx_min(PARTS_PER_THREAD * width / results, job.terms);
    job.slices = mpsx_max(mpsx_min(job.slices, (int64_t)(cost / LEAST_SLICE_COST)), 1);
    if (job.slices > 1 && !mpsx_cpu_reserve(context, results * job.slices * job.partial_size)) {
        return;
    }
    job.partials = context->shared;
    mpsx_cpu_parallel(context, results * job.slices, cost / (double)job.slices, reduce_slices,
                      &job);
    if (job.slices > 1) {
        mpsx_cpu_parallel(context, results,
                          (double)(job.slices * job.partial_size) * MPSX_CPU_BYTE_COST, join_slices,
                          &job);
    }
}
