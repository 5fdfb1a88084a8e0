#include "cpu/access/single.h"

#include "cpu/access/tiling.h"

/* Shorter rows are gathered into blocks, where halves take more passes. */
#define SHORTEST_ROW 96
#define SHORTEST_ROW_OF_HALVES 32
/* A column's element is spread anew for each row, which a few vectors of bytes do not repay. */
#define SHORTEST_ROW_OF_BYTES_BY_COLUMN 192
/* Threads share a long row in pieces of this many elements, of which the last takes the rest. */
#define PIECE 2048
#define ROW_COST 5.0

typedef struct {
    mpsx_cpu_looped_rows first_row;
    const mpsx_view *out;
    const int64_t *strides[MPSX_CPU_LOOP_OPERANDS];
    int64_t pieces; /* of a row */
    uint64_t constants[MPSX_CPU_LOOP_OPERANDS];
} single_job;

/* Each call takes a run of one row's pieces, or of whole rows along the axis before the last. */
static void run_pieces(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const single_job *job = argument;
    const int32_t rank = job->out->rank - 1, count = 1 + job->first_row.arity;
    while (begin < end) {
        mpsx_cpu_walk walk;
        mpsx_cpu_walk_start(&walk, rank, job->out->shape, count, job->strides, begin / job->pieces);
        mpsx_cpu_looped_rows rows = job->first_row;
        int64_t first = begin % job->pieces, pieces = mpsx_min(end - begin, job->pieces - first);
        if (pieces == job->pieces && rank > 0) {
            rows.rows =
                mpsx_min((end - begin) / pieces, walk.shape[rank - 1] - walk.position[rank - 1]);
        }
        rows.length = first + pieces < job->pieces ? pieces * PIECE : rows.length - first * PIECE;
        for (int32_t i = 0; i < count; i++) {
            int64_t offset = walk.offsets[i] + first * PIECE * job->strides[i][rank];
            rows.operands[i].address += offset * rows.operands[i].size;
        }
        mpsx_cpu_isa.loop_over_rows(&rows);
        begin += rows.rows * pieces;
    }
}

static mpsx_cpu_loop *find_loop(const mpsx_node *nodes, const mpsx_node *node, uint32_t repeats) {
    mpsx_dtype dtype = nodes[node->arguments[2]].dtype;
    if (node->function == MPSX_NODE_CONVERT) {
        return dtype != node->dtype ? mpsx_cpu_isa.conversion_loops[dtype][node->dtype] : NULL;
    }
    /* Floats of different dtypes may meet in one function. */
    mpsx_function_kind kind = mpsx_functions[node->function].kind;
    bool is_uniform = nodes[node->arguments[1]].dtype == dtype &&
                      (nodes[node->arguments[0]].dtype == dtype || kind == MPSX_TAKES_SELECTION) &&
                      (node->dtype == dtype || kind == MPSX_TAKES_TEST);
    return is_uniform ? mpsx_cpu_function_loop(node->function, dtype, repeats & 2) : NULL;
}

/* A constant in its own dtype, in the low bytes. */
static uint64_t stored_bits(uint64_t bits, mpsx_dtype dtype) {
    return dtype == MPSX_BFLOAT16  ? bits >> 16
           : dtype == MPSX_FLOAT16 ? mpsx_float_to_float16(mpsx_float_from_bits((uint32_t)bits))
                                   : bits;
}

/* Returns whether its rows are contiguous, or one element that repeats. */
static bool set_operand(single_job *job, int32_t i, char *address, mpsx_dtype dtype,
                        const int64_t *strides) {
    mpsx_cpu_looped_rows *rows = &job->first_row;
    int32_t last = job->out->rank - 1;
    job->strides[i] = strides;
    rows->operands[i].address = address;
    rows->operands[i].size = mpsx_item_size(dtype);
    rows->operands[i].stride = last > 0 ? strides[last - 1] * mpsx_item_size(dtype) : 0;
    rows->repeats |= i > 0 && strides[last] == 0 ? 1u << (i - 1) : 0;
    rows->group = mpsx_is_float(dtype) ? rows->group : MPSX_CPU_GROUP;
    return strides[last] == 1 || strides[last] == 0;
}

static bool set_operands(single_job *job, const mpsx_expression_command *command,
                         const mpsx_node *function) {
    static const int64_t no_strides[MPSX_MAX_RANK];
    const mpsx_view *out = &command->out;
    bool suits = set_operand(job, 0, mpsx_view_address(out), out->dtype, out->strides);
    for (int32_t i = 1; suits && i <= function->argument_count; i++) {
        const mpsx_node *node = &command->nodes[function->arguments[i - 1]];
        if (node->function == MPSX_NODE_SOURCE) {
            const mpsx_view *source = &command->sources[node->arguments[0]];
            suits = set_operand(job, i, mpsx_view_address(source), node->dtype, source->strides);
        } else if (node->function == MPSX_NODE_CONSTANT) {
            job->constants[i] = stored_bits(command->constants[node->arguments[0]], node->dtype);
            set_operand(job, i, (char *)&job->constants[i], node->dtype, no_strides);
        } else {
            suits = false;
        }
    }
    return suits;
}

static int64_t shortest_row(const single_job *job) {
    const mpsx_cpu_looped_rows *rows = &job->first_row;
    if (mpsx_cpu_working_dtype(job->out->dtype) != job->out->dtype) {
        return SHORTEST_ROW_OF_HALVES;
    }
    for (int32_t i = 1; rows->operands[0].size == 1 && i <= rows->arity; i++) {
        if (rows->repeats >> (i - 1) & 1 && rows->operands[i].size == 1 &&
            rows->operands[i].stride != 0) {
            return SHORTEST_ROW_OF_BYTES_BY_COLUMN;
        }
    }
    return SHORTEST_ROW;
}

bool mpsx_cpu_try_single_loop(const mpsx_expression_command *command,
                              const mpsx_cpu_context *context) {
    const mpsx_node *function = &command->nodes[command->node_count - 1];
    single_job job;
    mpsx_cpu_looped_rows *rows = &job.first_row;
    job.out = &command->out;
    rows->group = MPSX_CPU_FLOAT_GROUP;
    rows->arity = function->argument_count;
    rows->repeats = 0;
    rows->rows = 1;
    rows->length = mpsx_cpu_row_length(job.out);
    if (rows->arity == 0 || !set_operands(&job, command, function) ||
        (job.out->rank > 1 && rows->length < shortest_row(&job))) {
        return false;
    }
    rows->loop = find_loop(command->nodes, function, rows->repeats);
    if (rows->loop == NULL) {
        return false;
    }
    if (job.out->rank == 1 && rows->length <= PIECE) { /* which needs no context */
        mpsx_cpu_isa.loop_over_rows(rows);
        return true;
    }
    job.pieces = mpsx_max(rows->length / PIECE, 1);
    double cost = ROW_COST + mpsx_cpu_element_cost(command) * (double)(rows->length / job.pieces);
    mpsx_cpu_parallel(context, mpsx_shape_size(job.out->rank - 1, job.out->shape) * job.pieces,
                      cost, run_pieces, &job);
    return true;
}

bool mpsx_cpu_run_tiny_map(const mpsx_expression_command *command) {
    return command->out.shape[0] <= PIECE && mpsx_cpu_try_single_loop(command, NULL);
}
