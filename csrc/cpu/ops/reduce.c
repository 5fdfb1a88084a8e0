/* Reductions of expressions.
 *
 * The axes are put in three runs: outer results, terms, and inner results. With no inner results, a
 * block is rows of terms, each of which is folded. Otherwise each term has a row of results, and
 * the columns are folded; where those rows are narrow, several are taken as one and joined last. */
#include "core/base/functions.h"
#include "cpu/access/evaluator.h"
#include "cpu/ops/step.h"

#define SHORTEST_FOLDED_FLOATS 8
#define SHORTEST_FOLDED_INTEGERS 24
#define FEWEST_JOINED_ELEMENTS 512
#define SMALLEST_PLANE 32
#define SHORTEST_PIECE 32
#define LONG_PIECE 256
#define NARROW_ROW_BYTES 256
/* Sources that are folded where they lie need no registers, so their blocks can be larger. */
#define DIRECT_BLOCK_BYTES (64 << 10)
/* The terms of a column in one block, which are added one after another. */
#define FEWEST_COLUMN_TERMS 8
#define MOST_COLUMN_TERMS MPSX_CPU_MOST_NARROW_TERMS
#define BLOCK_COST 30.0
#define LEAST_SLICE_COST 4e3
#define PARTS_PER_THREAD 4
/* Threads join the slices' results in pieces of this size. */
#define JOINED_BYTES 512
#define JOIN_COST 100.0

typedef struct {
    mpsx_cpu_tiling tiling;
    mpsx_dtype dtype; /* in which terms are joined */
    const mpsx_cpu_folds *folds;
    bool folds_rows;
    int32_t outer_rank;
    int64_t rows_as_one;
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

static void fold(const reduce_job *job, const mpsx_cpu_evaluator *evaluator, void *out,
                 const mpsx_cpu_terms *terms) {
    const mpsx_cpu_tiling *tiling = &job->tiling;
    if (tiling->gives_factors) {
        mpsx_cpu_isa.sum_products(out, terms,
                                  (const float *)evaluator->slots[evaluator->routine->factors]);
    } else if (job->folds_rows) {
        job->folds->rows(out, terms);
    } else {
        /* Each outer result has a plane of columns. */
        int64_t planes = mpsx_shape_size(job->outer_rank, evaluator->routine->extents);
        mpsx_cpu_terms plane = *terms;
        plane.rows /= planes;
        for (int64_t i = 0; i < planes; i++) {
            job->folds->columns((char *)out + i * plane.length * mpsx_item_size(job->dtype),
                                &plane);
            plane.values = (const char *)plane.values +
                           plane.rows * plane.stride * mpsx_item_size(plane.dtype);
        }
    }
}

/* The terms have no gaps. Those that do not fill a wide row are joined to its start. */
static void add_narrow_rows(const reduce_job *job, mpsx_cpu_terms terms, workspace *room) {
    int64_t width = job->rows_as_one * terms.length, rows = terms.rows / job->rows_as_one;
    int64_t rest = terms.rows * terms.length - rows * width;
    if (rows > 0) {
        job->folds->columns(room->folded,
                            &(mpsx_cpu_terms){terms.values, terms.dtype, rows, width, width});
        mpsx_cpu_accumulator_add(&room->totals, room->folded, width);
    }
    if (rest > 0) {
        const char *last = (const char *)terms.values + rows * width * mpsx_item_size(terms.dtype);
        job->folds->columns(room->folded, &(mpsx_cpu_terms){last, terms.dtype, 1, rest, rest});
        mpsx_cpu_accumulator_add(&room->totals, room->folded, rest);
    }
}

/* The evaluator is at the block of term `first`, which has `length` results. */
static char *join_terms(const reduce_job *job, mpsx_cpu_evaluator *evaluator, int64_t result,
                        int64_t first, int64_t end, int64_t length, workspace *room) {
    mpsx_cpu_accumulator_start(&room->totals, job->tiling.command->reduction, job->dtype,
                               job->rows_as_one * length);
    for (int64_t term = first; term < end; term++) {
        if (term > first) {
            go_to(job, evaluator, result, term);
        }
        mpsx_cpu_terms terms = mpsx_cpu_evaluate_terms(evaluator);
        if (job->rows_as_one > 1) {
            add_narrow_rows(job, terms, room);
            continue;
        }
        if (!job->folds_rows && terms.rows == 1 && terms.dtype == job->dtype) {
            mpsx_cpu_accumulator_add(&room->totals, terms.values, length);
            continue;
        }
        fold(job, evaluator, room->folded, &terms);
        if (end - first == 1) {
            return room->folded;
        }
        mpsx_cpu_accumulator_add(&room->totals, room->folded, length);
    }
    char *joined = mpsx_cpu_accumulator_finish(&room->totals);
    join_rows(job, joined, job->rows_as_one, length);
    return joined;
}

static void store(const out_block *out, char *results, void *spare) {
    /* Bools were joined as bytes, and any that is not 0 is true. */
    if (out->view.dtype == MPSX_BOOL) {
        mpsx_cpu_combine(MPSX_LOGICAL_OR, MPSX_BOOL, results, results, results, out->count);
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
        if (job->terms == 1 && job->rows_as_one == 1 && out.view.dtype == job->dtype &&
            mpsx_cpu_is_dense(out.view.rank, out.extents, out.view.strides)) {
            mpsx_cpu_terms terms = mpsx_cpu_evaluate_terms(&evaluator);
            fold(job, &evaluator, out.view.address, &terms);
            continue;
        }
        char *results = join_terms(job, &evaluator, result, first,
                                   job->terms * (slice + 1) / job->slices, out.count, room);
        if (job->slices == 1) {
            store(&out, results, evaluator.slots[MPSX_CPU_SPARE]);
        } else {
            char *partial = job->partials + item * job->partial_size;
            size_t size = (size_t)(out.count * mpsx_item_size(job->dtype));
            memcpy(partial, results, size);
            memset(partial + size, 0, (size_t)job->partial_size - size);
        }
    }
}

/* Into the first slice. */
static void join_slices(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const reduce_job *job = argument;
    mpsx_elementwise join = mpsx_reductions[job->tiling.command->reduction].join;
    int64_t pieces = mpsx_divide_up(job->partial_size, JOINED_BYTES);
    for (int64_t item = begin; item < end; item++) {
        int64_t start = item % pieces * JOINED_BYTES;
        int64_t count =
            mpsx_min(JOINED_BYTES, job->partial_size - start) / mpsx_item_size(job->dtype);
        char *first = job->partials + item / pieces * job->slices * job->partial_size + start;
        for (int64_t slice = 1; slice < job->slices; slice++) {
            mpsx_cpu_combine(join, job->dtype, first, first, first + slice * job->partial_size,
                             count);
        }
    }
}

static void store_joined(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const reduce_job *job = argument;
    mpsx_cpu_evaluator evaluator;
    mpsx_cpu_start_evaluator(&evaluator, &job->tiling, scratch);
    for (int64_t result = begin; result < end; result++) {
        go_to(job, &evaluator, result, 0);
        out_block out;
        find_out(&evaluator, &out);
        store(&out, job->partials + result * job->slices * job->partial_size,
              evaluator.slots[MPSX_CPU_SPARE]);
    }
}

/* Sets `order`, and returns how many axes of results go before the terms. */
static int32_t order_axes(reduce_job *job, const mpsx_view *out, int32_t *order) {
    int32_t last = out->rank - 1, kept[MPSX_MAX_RANK], kept_count = 0, count = 0, last_term = 0;
    int64_t terms = 1;
    for (int32_t axis = 0; axis <= last; axis++) {
        if (out->strides[axis] != 0) {
            kept[kept_count++] = axis;
        } else {
            terms *= out->shape[axis];
            last_term = axis;
        }
    }
    int64_t shortest =
        mpsx_is_float(out->dtype) ? SHORTEST_FOLDED_FLOATS : SHORTEST_FOLDED_INTEGERS;
    bool folds_rows = kept_count == 0 || (out->strides[last] == 0 && terms >= shortest);
    job->folds_rows = folds_rows;
    int32_t outer = kept_count;
    for (int64_t joined = terms; !folds_rows && outer > 0; joined *= out->shape[kept[--outer]]) {
        bool is_worth_a_fold = joined >= (out->strides[last] != 0 && kept[outer - 1] < last_term
                                              ? SMALLEST_PLANE
                                              : FEWEST_JOINED_ELEMENTS);
        if (outer < kept_count && is_worth_a_fold) {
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

static bool is_sum_of_products(const mpsx_expression_command *command) {
    const mpsx_node *last = &command->nodes[command->node_count - 1];
    return command->reduction == MPSX_REDUCE_SUM && last->dtype == MPSX_FLOAT32 &&
           (last->function == MPSX_MULTIPLY || last->function == MPSX_SQUARE);
}

/* Whether the terms, or their factors, are the sources themselves. */
static bool is_direct(const mpsx_cpu_tiling *tiling) {
    const mpsx_expression_command *command = tiling->command;
    bool are_contiguous = command->node_count == command->source_count + tiling->gives_factors;
    for (int32_t i = 0; i < command->source_count; i++) {
        are_contiguous &= tiling->strides[1 + i][tiling->rank - 1] == 1 &&
                          (!tiling->gives_factors || command->sources[i].dtype == MPSX_FLOAT32);
    }
    return are_contiguous;
}

static void choose_blocks_of_rows(reduce_job *job, int32_t outer_rank, int64_t terms,
                                  int64_t capacity) {
    mpsx_cpu_tiling *tiling = &job->tiling;
    int64_t most_results = MPSX_CPU_ACCUMULATOR_BYTES / mpsx_item_size(job->dtype);
    int64_t piece = tiling->shape[tiling->rank - 1],
            results = mpsx_shape_size(outer_rank, tiling->shape);
    tiling->row_axis = outer_rank;
    /* Pieces of a row that lie apart would have to be copied together. So a block has one piece
     * each of several rows, unless that leaves it too small. */
    if (piece < terms && piece >= SHORTEST_PIECE && piece * results >= LONG_PIECE) {
        mpsx_cpu_grow_tiling(tiling, tiling->rank - 1, tiling->rank, capacity);
        mpsx_cpu_grow_tiling(tiling, 0, outer_rank, mpsx_min(capacity, most_results * piece));
    } else {
        mpsx_cpu_grow_tiling(tiling, 0, tiling->rank, mpsx_min(capacity, most_results * terms));
    }
}

/* Floats fill the vectors that one pass holds. Integers fill whole groups, if there is room. */
static int64_t count_rows_as_one(mpsx_dtype dtype, int64_t length, int64_t room) {
    if (dtype == MPSX_FLOAT32) {
        return mpsx_max(MPSX_CPU_GROUP / length, 1);
    }
    int64_t rows = 1;
    while ((rows * length % MPSX_CPU_GROUP != 0 || rows * length < NARROW_ROW_BYTES) &&
           2 * rows * length <= room) {
        rows *= 2;
    }
    return rows;
}

static void choose_blocks(reduce_job *job, int32_t outer_rank) {
    mpsx_cpu_tiling *tiling = &job->tiling;
    const mpsx_expression_command *command = tiling->command;
    int32_t rank = tiling->rank, inner = outer_rank;
    int64_t terms = 1, most_results = MPSX_CPU_ACCUMULATOR_BYTES / mpsx_item_size(job->dtype);
    for (; inner < rank && tiling->strides[0][inner] == 0; inner++) {
        terms *= tiling->shape[inner];
    }
    tiling->gives_terms = tiling->takes_gaps = true;
    tiling->gives_factors = job->folds_rows && is_sum_of_products(command);
    job->rows_as_one = 1;
    int64_t capacity = is_direct(tiling) ? DIRECT_BLOCK_BYTES / tiling->widest : tiling->capacity;
    if (job->folds_rows) {
        choose_blocks_of_rows(job, outer_rank, terms, capacity);
        return;
    }
    tiling->row_axis = inner;
    /* Terms that lie side by side go in one block, which then uses whole cache lines. An expression
     * takes long rows singly, since parts of several would have to be copied together. */
    bool are_adjacent = command->out.strides[rank - 1] == 0;
    int64_t rows =
        are_adjacent ? terms : mpsx_min(terms, is_direct(tiling) ? FEWEST_COLUMN_TERMS : 1);
    mpsx_cpu_grow_tiling(tiling, inner, rank, mpsx_min(capacity / rows, most_results));
    int64_t length = mpsx_shape_size(rank, tiling->extents);
    if (length * tiling->widest < NARROW_ROW_BYTES && terms > MOST_COLUMN_TERMS) {
        job->rows_as_one = count_rows_as_one(
            job->dtype, length, mpsx_min(most_results, capacity / FEWEST_COLUMN_TERMS));
        tiling->takes_gaps = job->rows_as_one == 1;
    }
    mpsx_cpu_grow_tiling(tiling, outer_rank, inner,
                         mpsx_min(capacity, job->rows_as_one * length * MOST_COLUMN_TERMS));
    if (job->rows_as_one == 1 &&
        mpsx_shape_size(rank, tiling->extents) ==
            mpsx_shape_size(rank - outer_rank, tiling->shape + outer_rank)) {
        mpsx_cpu_grow_tiling(tiling, 0, outer_rank, mpsx_min(capacity, most_results * terms));
    }
}

/* Integers are widened as they are added, so that conversion is taken off the expression. */
static const mpsx_cpu_folds *choose_folds(mpsx_expression_command *command, mpsx_dtype dtype) {
    int32_t last = command->node_count - 1;
    const mpsx_node *node = &command->nodes[last];
    if (command->reduction == MPSX_REDUCE_SUM && node->function == MPSX_NODE_CONVERT &&
        !mpsx_is_float(dtype) && node->arguments[0] == last - 1 &&
        mpsx_cpu_isa.narrow_sums[node[-1].dtype].rows != NULL) {
        command->node_count--;
        return &mpsx_cpu_isa.narrow_sums[node[-1].dtype];
    }
    return &mpsx_cpu_isa.folds[command->reduction][dtype];
}

/* So that each thread gets as many as the others. More than that are worth it only if their results
 * are small. */
static int64_t count_slices(int64_t results, int64_t partial_size, int64_t width) {
    int64_t slices = 1;
    while (results * slices % width != 0 && results * slices < 2 * PARTS_PER_THREAD * width) {
        slices++;
    }
    bool is_cheap = width > 1 && partial_size <= JOINED_BYTES;
    return is_cheap ? slices * mpsx_max(PARTS_PER_THREAD * width / (results * slices), 1) : slices;
}

void mpsx_cpu_run_reduce(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_expression_command command = step->command->expression;
    reduce_job job;
    mpsx_cpu_tiling *tiling = &job.tiling;
    job.dtype =
        command.out.dtype == MPSX_BOOL ? MPSX_UINT8 : mpsx_cpu_working_dtype(command.out.dtype);
    job.folds = choose_folds(&command, job.dtype);
    int32_t order[MPSX_MAX_RANK], outer_rank = order_axes(&job, &command.out, order);
    job.outer_rank = outer_rank;
    mpsx_cpu_start_tiling(tiling, &command, order);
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
    job.slices = mpsx_min(count_slices(results, job.partial_size, width), job.terms);
    job.slices = mpsx_max(mpsx_min(job.slices, (int64_t)(cost / LEAST_SLICE_COST)), 1);
    if (job.slices > 1 && !mpsx_cpu_reserve(context, results * job.slices * job.partial_size)) {
        return;
    }
    job.partials = context->shared;
    mpsx_cpu_parallel(context, results * job.slices, cost / (double)job.slices, reduce_slices,
                      &job);
    if (job.slices > 1) {
        int64_t pieces = mpsx_divide_up(job.partial_size, JOINED_BYTES);
        mpsx_cpu_parallel(context, results * pieces, (double)job.slices * JOIN_COST, join_slices,
                          &job);
        mpsx_cpu_parallel(context, results,
                          BLOCK_COST + (double)job.partial_size * MPSX_CPU_BYTE_COST, store_joined,
                          &job);
    }
}
