#include "core/ir/fusion.h"

#include "core/array/overlap.h"
#include "core/base/system.h"
#include "core/ir/expression.h"

/* A function that is broadcast is computed again for each element: that pays in small work. */
#define MOST_RECOMPUTED_ELEMENTS 2048

/* A command as an expression, with room for the parts that a copy lacks. */
typedef struct {
    mpsx_expression_command expression;
    mpsx_view source;
    mpsx_node nodes[2];
} reading;

static bool read_command(const mpsx_command *command, reading *read) {
    if (command->op == MPSX_OP_ELEMENTWISE || command->op == MPSX_OP_REDUCE) {
        read->expression = command->expression;
        return true;
    }
    const mpsx_copy_command *copy = &command->copy;
    if (command->op != MPSX_OP_COPY || mpsx_is_4bit(copy->source.dtype) ||
        mpsx_is_4bit(copy->out.dtype)) {
        return false;
    }
    read->source = copy->source;
    read->nodes[0] = (mpsx_node){MPSX_NODE_SOURCE, copy->source.dtype, 0, {0}};
    read->nodes[1] = (mpsx_node){MPSX_NODE_CONVERT, copy->out.dtype, 1, {0}};
    read->expression =
        (mpsx_expression_command){copy->out, &read->source, read->nodes, .source_count = 1,
                                  .node_count = 1 + (copy->source.dtype != copy->out.dtype)};
    return true;
}

/* Appends nodes over those sources, and returns the last. Source `replaced` becomes the node
 * `replacement`. */
static int32_t append(mpsx_expression *built, const mpsx_node *nodes, int32_t count,
                      const uint64_t *constants, const mpsx_layout *sources, int32_t replaced,
                      int32_t replacement) {
    int32_t numbers[MPSX_MAX_NODES], last = 0;
    for (int32_t i = 0; i < count; i++) {
        const uint8_t *of = nodes[i].arguments;
        if (nodes[i].function == MPSX_NODE_SOURCE) {
            mpsx_view source = mpsx_layout_view(&sources[of[0]]);
            last = of[0] == replaced ? replacement : mpsx_expression_source(built, &source);
        } else if (nodes[i].function == MPSX_NODE_CONSTANT) {
            last = mpsx_expression_constant(built, nodes[i].dtype, constants[of[0]]);
        } else {
            int32_t arguments[] = {numbers[of[0]], numbers[of[1]], numbers[of[2]]};
            last = mpsx_expression_apply(built, nodes[i].function, nodes[i].dtype,
                                         nodes[i].argument_count, arguments);
        }
        numbers[i] = last;
    }
    return last;
}

/* How a reader's positions lie in what a writer wrote: where the first is, and for each of the
 * reader's axes, the writer's axis that it steps along and by how much. */
typedef struct {
    int64_t start[MPSX_MAX_RANK], steps[MPSX_MAX_RANK];
    int32_t axes[MPSX_MAX_RANK];
} mapping;

/* The slowest axis of a contiguous view on which a step is no longer than `stride`. */
static int32_t axis_within(const mpsx_view *written, int64_t stride) {
    int32_t axis = 0;
    while (axis + 1 < written->rank && written->strides[axis] > stride) {
        axis++;
    }
    return axis;
}

/* Splits each of the reader's axes that runs over several of the writer's. */
static bool split_to_match(mpsx_expression *reader, const mpsx_layout *read,
                           const mpsx_view *written) {
    for (int32_t axis = 0; axis < read->rank; axis++) {
        while (read->strides[axis] > 0 && read->shape[axis] > 1) {
            int32_t along = axis_within(written, read->strides[axis]);
            int64_t span = written->shape[along] * written->strides[along];
            if (read->strides[axis] * (read->shape[axis] - 1) < span) {
                break;
            }
            int64_t inner = span / read->strides[axis];
            if (inner < 2 || span % read->strides[axis] != 0 || read->shape[axis] % inner != 0 ||
                read->rank == MPSX_MAX_RANK) {
                return false;
            }
            mpsx_split_axis(&reader->out, axis, inner);
            for (int32_t i = 0; i < reader->source_count; i++) {
                mpsx_split_axis(&reader->sources[i], axis, inner);
            }
        }
    }
    return true;
}

/* Fails unless every step stays within one of the writer's axes. */
static bool find_mapping(const mpsx_layout *read, const mpsx_view *written, mapping *found) {
    int64_t first = (read->offset - written->offset) / mpsx_item_size(read->dtype);
    int64_t lowest[MPSX_MAX_RANK], highest[MPSX_MAX_RANK];
    if (first < 0 || first >= mpsx_view_size(written)) {
        return false;
    }
    for (int32_t axis = written->rank - 1; axis >= 0; first /= written->shape[axis--]) {
        found->start[axis] = lowest[axis] = highest[axis] = first % written->shape[axis];
    }
    for (int32_t axis = 0; axis < read->rank; axis++) {
        int64_t stride = read->shape[axis] > 1 ? read->strides[axis] : 0;
        int32_t along = found->axes[axis] = axis_within(written, stride < 0 ? -stride : stride);
        int64_t unit = written->shape[along] > 1 ? written->strides[along] : 1;
        found->steps[axis] = stride / unit;
        (stride < 0 ? lowest : highest)[along] += found->steps[axis] * (read->shape[axis] - 1);
        if (stride % unit != 0 || lowest[along] < 0 || highest[along] >= written->shape[along]) {
            return false;
        }
    }
    return true;
}

/* One of the writer's sources, at the reader's positions. */
static void follow(mpsx_layout *followed, const mpsx_view *source, const mpsx_layout *read,
                   const mapping *way) {
    *followed = *read;
    followed->memory = source->memory;
    followed->dtype = source->dtype;
    followed->offset = source->offset;
    for (int32_t axis = 0; axis < source->rank; axis++) {
        followed->offset +=
            way->start[axis] * source->strides[axis] * mpsx_item_size(source->dtype);
    }
    for (int32_t axis = 0; axis < read->rank; axis++) {
        followed->strides[axis] = way->steps[axis] * source->strides[way->axes[axis]];
    }
}

static bool is_worth_repeating(const mpsx_expression_command *writer, const mpsx_layout *read) {
    bool has_function = false;
    for (int32_t i = 0; i < writer->node_count; i++) {
        has_function |= writer->nodes[i].function < MPSX_NODE_SOURCE;
    }
    int64_t size = mpsx_layout_size(read);
    return !has_function || size <= MOST_RECOMPUTED_ELEMENTS || mpsx_distinct_size(read) == size;
}

/* Builds `fused`: the reader, with the writer's nodes in place of one source. */
static bool try_inline(mpsx_expression *fused, mpsx_expression *reader, int32_t source,
                       const mpsx_expression_command *writer, bool reduces) {
    const mpsx_layout *read = &reader->sources[source];
    mapping way;
    if (read->dtype != writer->out.dtype || !mpsx_is_contiguous(&writer->out) ||
        !is_worth_repeating(writer, read) || !split_to_match(reader, read, &writer->out) ||
        !find_mapping(read, &writer->out, &way)) {
        return false;
    }
    mpsx_layout sources[MPSX_MAX_NODE_SOURCES];
    mpsx_view out = mpsx_layout_view(&reader->out);
    for (int32_t i = 0; i < writer->source_count; i++) {
        follow(&sources[i], &writer->sources[i], read, &way);
        mpsx_view followed = mpsx_layout_view(&sources[i]);
        if (mpsx_may_clobber(&out, &followed, !reduces)) {
            return false;
        }
    }
    mpsx_expression_start(fused, &reader->out);
    int32_t value =
        append(fused, writer->nodes, writer->node_count, writer->constants, sources, -1, 0);
    append(fused, reader->nodes, reader->node_count, reader->constants, reader->sources, source,
           value);
    return !fused->is_too_large;
}

static void count_sources(const mpsx_expression *expression, int64_t change) {
    for (int32_t i = 0; i < expression->source_count; i++) {
        mpsx_view view = mpsx_layout_view(&expression->sources[i]);
        if (mpsx_temporary_of(&view) != NULL) {
            mpsx_temporary_of(&view)->reads += change;
        }
    }
}

/* Takes in the writer of one of the reader's sources, if any can be. */
static bool fuse_one(const mpsx_uses *uses, int64_t place, mpsx_expression *reader,
                     mpsx_expression *fused) {
    mpsx_command **commands = mpsx_commands(uses->ir);
    for (int32_t i = 0; i < reader->source_count; i++) {
        mpsx_view view = mpsx_layout_view(&reader->sources[i]);
        int64_t origin = mpsx_find_movable_writer(uses, &view, place);
        reading writer;
        if (origin >= 0 && commands[origin]->op != MPSX_OP_REDUCE &&
            read_command(commands[origin], &writer) &&
            try_inline(fused, reader, i, &writer.expression,
                       commands[place]->op == MPSX_OP_REDUCE)) {
            mpsx_count_reads(commands[origin], -1);
            count_sources(reader, -1);
            count_sources(fused, 1);
            commands[origin] = NULL;
            return true;
        }
    }
    return false;
}

/* Returns the new command, or NULL if that would copy an array to itself. */
static mpsx_command *emit(mpsx_ir *ir, const mpsx_command *original, mpsx_expression *fused) {
    ir->kernel = original->kernel;
    if (original->op == MPSX_OP_REDUCE) {
        mpsx_emit_reduction(ir, fused, original->expression.reduction);
    } else if (fused->node_count > 1 || fused->source_count == 0) {
        mpsx_emit_map(ir, fused);
    } else {
        mpsx_view source = mpsx_layout_view(&fused->sources[0]),
                  out = mpsx_layout_view(&fused->out);
        if (!source.memory->is_temporary && mpsx_views_coincide(&source, &out)) {
            return NULL;
        }
        /* Copies that were fused are a copy again, which keeps the bits of a NaN. */
        mpsx_command *command = mpsx_emit(ir, MPSX_OP_COPY);
        mpsx_add_copy(ir, command, &command->copy, fused->sources[0], fused->out);
    }
    return ir->status == MPSX_OK ? mpsx_take_last_command(ir) : NULL;
}

static void fuse_into(const mpsx_uses *uses, int64_t place,
                      const mpsx_expression_command *command) {
    mpsx_ir *ir = uses->ir;
    mpsx_expression both[2];
    mpsx_layout out, sources[MPSX_MAX_NODE_SOURCES];
    mpsx_layout_load(&out, &command->out);
    for (int32_t i = 0; i < command->source_count; i++) {
        mpsx_layout_load(&sources[i], &command->sources[i]);
    }
    mpsx_expression_start(&both[0], &out);
    append(&both[0], command->nodes, command->node_count, command->constants, sources, -1, 0);
    /* Sources that turned out to be the same now count once. */
    const mpsx_command *original = ir->list.commands[place];
    mpsx_count_reads(original, -1);
    count_sources(&both[0], 1);
    int32_t fusions = 0;
    while (fuse_one(uses, place, &both[fusions % 2], &both[(fusions + 1) % 2])) {
        fusions++;
    }
    if (fusions > 0) {
        mpsx_command *fused = emit(ir, original, &both[fusions % 2]);
        mpsx_commands(ir)[place] = fused;
    }
}

/* From the end, so that a value which several functions read is taken in after all of them. */
void mpsx_fuse_expressions(const mpsx_uses *uses) {
    mpsx_ir *ir = uses->ir;
    for (int64_t place = ir->list.count - 1; place >= uses->first && ir->status == MPSX_OK;
         place--) {
        reading reader;
        if (ir->list.commands[place] != NULL && read_command(ir->list.commands[place], &reader)) {
            fuse_into(uses, place, &reader.expression);
        }
    }
}
