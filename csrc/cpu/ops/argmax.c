/* The place of each row's first maximum, or minimum. */
#include "cpu/access/block.h"
#include "cpu/ops/step.h"

#define PIECE 2048
#define LONG_ROW 32
#define STRIP_CAPACITY 8192
#define MOST_WIDTH 1024
#define ROW_COST 30.0
#define ELEMENT_COST 0.1

typedef struct {
    const mpsx_row_command *command;
    mpsx_dtype dtype; /* in which elements are compared */
    mpsx_cpu_strips strips;
} search_job;

typedef struct {
    uint64_t values[STRIP_CAPACITY], spare[STRIP_CAPACITY], extremes[MOST_WIDTH];
    int64_t results[MOST_WIDTH];
    int32_t places[MOST_WIDTH];
} workspace;

/* Rows of terms, from the element `offset` of the source. */
static mpsx_cpu_terms read_terms(const search_job *job, int64_t offset, const int64_t extents[2],
                                 const int64_t strides[2], workspace *room) {
    const mpsx_view *source = &job->command->source;
    char *address = mpsx_view_address(source) + offset * mpsx_item_size(source->dtype);
    if (source->dtype == job->dtype && strides[1] == 1) {
        return (mpsx_cpu_terms){address, job->dtype, extents[0], extents[1], strides[0]};
    }
    mpsx_cpu_read_block(room->values,
                        &(mpsx_cpu_block_view){address, source->dtype, 2, extents, strides},
                        room->spare);
    return (mpsx_cpu_terms){room->values, job->dtype, extents[0], extents[1], extents[1]};
}

static mpsx_cpu_terms read_piece(const search_job *job, int64_t row, int64_t start,
                                 workspace *room) {
    const mpsx_view *source = &job->command->source;
    int64_t stride = source->strides[source->rank - 1];
    return read_terms(job, row + start * stride,
                      (int64_t[]){1, mpsx_min(PIECE, mpsx_cpu_row_length(source) - start)},
                      (int64_t[]){0, stride}, room);
}

/* Finds the piece that has the extreme, and then its place there. */
static int64_t search_row(const search_job *job, int64_t row, workspace *room) {
    bool seeks_least = job->command->seeks_least;
    const mpsx_cpu_searches *search = &mpsx_cpu_isa.searches[job->dtype];
    mpsx_cpu_fold *fold =
        mpsx_cpu_isa.folds[seeks_least ? MPSX_REDUCE_MIN : MPSX_REDUCE_MAX][job->dtype].rows;
    int64_t best = 0, length = mpsx_cpu_row_length(&job->command->source);
    mpsx_cpu_terms piece = read_piece(job, row, 0, room);
    fold(room->extremes, &piece);
    for (int64_t start = PIECE; start < length; start += PIECE) {
        piece = read_piece(job, row, start, room);
        fold(room->extremes + 1, &piece);
        int32_t wins = 0;
        search->down_columns[seeks_least](
            room->extremes, &wins, &(mpsx_cpu_terms){room->extremes + 1, job->dtype, 1, 1, 0}, 1);
        best = wins ? start : best;
    }
    piece = length > PIECE ? read_piece(job, row, best, room) : piece;
    return best + search->find(piece.values, (int32_t)piece.length, room->extremes);
}

static void search_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const search_job *job = argument;
    const mpsx_view *source = &job->command->source, *out = &job->command->out;
    mpsx_cpu_walk rows;
    mpsx_cpu_walk_start(&rows, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, out->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&rows)) {
        int64_t place = search_row(job, rows.offsets[0], scratch);
        mpsx_cpu_line line = mpsx_cpu_view_row(out, rows.offsets[1]);
        mpsx_cpu_store_integers(&line, &place, 1);
    }
}

static void search_strips(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const search_job *job = argument;
    const mpsx_view *source = &job->command->source;
    workspace *room = scratch;
    int64_t length = mpsx_cpu_row_length(source);
    int64_t strides[] = {source->strides[source->rank - 1], source->strides[job->strips.axis]};
    mpsx_cpu_walk walk;
    mpsx_cpu_walk_strips(&walk, &job->strips, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&walk)) {
        int64_t width = mpsx_cpu_strip_width(&job->strips, &walk), steps = STRIP_CAPACITY / width;
        memset(room->places, 0, (size_t)width * sizeof *room->places);
        for (int64_t start = 0; start < length; start += steps) {
            mpsx_cpu_terms terms =
                read_terms(job, walk.offsets[0] + start * strides[0],
                           (int64_t[]){mpsx_min(steps, length - start), width}, strides, room);
            if (start == 0) {
                memcpy(room->extremes, terms.values, (size_t)(width * mpsx_item_size(job->dtype)));
            }
            mpsx_cpu_isa.searches[job->dtype].down_columns[job->command->seeks_least](
                room->extremes, room->places, &terms, (int32_t)start);
        }
        for (int64_t i = 0; i < width; i++) {
            room->results[i] = room->places[i];
        }
        mpsx_cpu_line out =
            mpsx_cpu_view_line(&job->command->out, walk.offsets[1], job->strips.axis);
        mpsx_cpu_store_integers(&out, room->results, width);
    }
}

void mpsx_cpu_run_argmax(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_row_command *command = &step->command->row;
    const mpsx_view *source = &command->source;
    search_job job = {command, mpsx_cpu_working_dtype(source->dtype), {0}};
    int64_t length = mpsx_cpu_row_length(source);
    double cost = ELEMENT_COST * (double)length;
    /* Short rows are transposed whole. */
    int64_t width = length < LONG_ROW ? STRIP_CAPACITY / LONG_ROW : MOST_WIDTH;
    if (length <= INT32_MAX &&
        mpsx_cpu_find_strips(&job.strips, source, &command->out, LONG_ROW, width, context)) {
        mpsx_cpu_parallel(context, job.strips.count, 2 * cost * (double)job.strips.width,
                          search_strips, &job);
    } else {
        mpsx_cpu_parallel(context, mpsx_view_size(&command->out), ROW_COST + cost, search_rows,
                          &job);
    }
}
