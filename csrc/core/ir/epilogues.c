#include "core/ir/epilogues.h"

#include "core/base/functions.h"

/* A GPU's quick kernels store this many bytes at once. */
#define ROW_ALIGNMENT 16

/* A view of the reader's, in the shape of the writer's result. Both commands must go through that
 * result in C order. */
static bool reshape_like(mpsx_layout *layout, const mpsx_view *view, const mpsx_view *result) {
    mpsx_layout_load(layout, view);
    return mpsx_try_reshape(layout, result->rank, result->shape);
}

static bool reads_all_in_order(const mpsx_view *read, const mpsx_view *result) {
    return mpsx_is_contiguous(read) && mpsx_is_contiguous(result) &&
           read->offset == result->offset && read->dtype == result->dtype &&
           mpsx_view_size(read) == mpsx_view_size(result);
}

static bool may_clobber_sources(const mpsx_command *writer, const mpsx_layout *out) {
    mpsx_view view = mpsx_layout_view(out);
    for (int32_t i = 0; i < writer->operand_count; i++) {
        /* A table's view does not cover all that is read, so any part of its memory counts. */
        const mpsx_memory *read = writer->operands[i]->memory;
        if (!read->is_temporary && !view.memory->is_temporary &&
            mpsx_memories_meet(read, view.memory)) {
            return true;
        }
    }
    return false;
}

static mpsx_view *result_of(mpsx_command *writer) {
    return writer->op == MPSX_OP_MATMUL        ? &writer->matmul.out
           : writer->op == MPSX_OP_CONVOLUTION ? &writer->convolution.out
                                               : NULL;
}

static bool is_for_each_channel(const mpsx_layout *images) {
    for (int32_t axis = 0; axis < images->rank; axis++) {
        if (axis != 1 && images->shape[axis] > 1 && images->strides[axis] != 0) {
            return false;
        }
    }
    return true;
}

static bool try_add(mpsx_ir *ir, mpsx_command *writer, const mpsx_view *view) {
    mpsx_layout addend;
    if (!reshape_like(&addend, view, result_of(writer))) {
        return false;
    }
    mpsx_convolution_command *convolution = &writer->convolution;
    mpsx_view *place = writer->op == MPSX_OP_MATMUL ? &writer->matmul.c : &convolution->residual;
    if (place->memory != NULL || (writer->op == MPSX_OP_CONVOLUTION && convolution->rectify)) {
        return false;
    }
    if (writer->op == MPSX_OP_MATMUL) {
        writer->matmul.beta = 1;
    } else if (convolution->bias.memory == NULL && is_for_each_channel(&addend) &&
               mpsx_distinct_size(&addend) < mpsx_layout_size(&addend)) {
        mpsx_move_axis(&addend, 1, 0);
        addend.rank = 1;
        place = &convolution->bias;
    }
    mpsx_add_operand(ir, writer, place, &addend, MPSX_READ);
    return true;
}

/* Whether its one function is a ReLU, or the maximum with a constant zero. */
static bool rectifies(const mpsx_expression_command *reader) {
    const mpsx_node *last = &reader->nodes[reader->node_count - 1];
    return reader->node_count == 2 ? last->function == MPSX_RELU
                                   : last->function == MPSX_MAXIMUM &&
                                         reader->constant_count == 1 && reader->constants[0] == 0;
}

/* Makes the writer do the reader's function too. It reads the writer's result as that source. */
static bool try_take_in(mpsx_ir *ir, mpsx_command *writer, const mpsx_expression_command *reader,
                        int32_t source) {
    const mpsx_view *read = &reader->sources[source];
    mpsx_view *result = result_of(writer);
    mpsx_layout out;
    if (result == NULL || !reads_all_in_order(read, result) || reader->out.dtype != read->dtype ||
        !mpsx_is_contiguous(&reader->out) || !reshape_like(&out, &reader->out, result) ||
        may_clobber_sources(writer, &out)) {
        return false;
    }
    if (writer->op == MPSX_OP_CONVOLUTION && rectifies(reader)) {
        writer->convolution.rectify = true;
    } else if (reader->source_count != 2 || reader->nodes[2].function != MPSX_ADD ||
               !try_add(ir, writer, &reader->sources[1 - source])) {
        return false;
    }
    mpsx_change_operand(ir, result, &out);
    return true;
}

static bool is_one_function(const mpsx_command *command) {
    const mpsx_expression_command *expression = &command->expression;
    return command->op == MPSX_OP_ELEMENTWISE && expression->node_count <= 3 &&
           expression->node_count == expression->source_count + expression->constant_count + 1;
}

void mpsx_fuse_epilogues(const mpsx_uses *uses) {
    mpsx_ir *ir = uses->ir;
    mpsx_command **commands = mpsx_commands(ir);
    for (int64_t place = uses->first; place < ir->list.count && ir->status == MPSX_OK; place++) {
        const mpsx_expression_command *reader = &commands[place]->expression;
        for (int32_t i = 0; is_one_function(commands[place]) && i < reader->source_count; i++) {
            int64_t origin = mpsx_find_movable_writer(uses, &reader->sources[i], place);
            if (origin >= 0 && try_take_in(ir, commands[origin], reader, i)) {
                commands[place] = commands[origin];
                commands[origin] = NULL;
            }
        }
    }
}

/* The result of an op that writes rows wherever they are wanted as quickly as it does in C order.
 */
static mpsx_view *rows_of(mpsx_command *writer) {
    switch (writer->op) {
    case MPSX_OP_ATTENTION:
        return &writer->attention.out;
    case MPSX_OP_MATMUL:
        return &writer->matmul.out;
    case MPSX_OP_LAYER_NORM:
    case MPSX_OP_RMS_NORM:
    case MPSX_OP_SOFTMAX:
        return &writer->row.out;
    case MPSX_OP_ROPE:
        return &writer->rope.out;
    default:
        return NULL;
    }
}

static bool has_aligned_rows(const mpsx_layout *layout) {
    int64_t size = mpsx_item_size(layout->dtype), bits = layout->offset;
    for (int32_t axis = 0; axis + 1 < layout->rank; axis++) {
        if (layout->shape[axis] > 1 && layout->strides[axis] < 0) {
            return false;
        }
        bits |= layout->shape[axis] > 1 ? layout->strides[axis] * size : 0;
    }
    return layout->strides[layout->rank - 1] == 1 && bits % ROW_ALIGNMENT == 0;
}

static bool try_redirect(mpsx_ir *ir, mpsx_command *writer, const mpsx_copy_command *copy) {
    mpsx_view *result = rows_of(writer);
    if (result == NULL || copy->source.dtype != copy->out.dtype) {
        return false;
    }
    mpsx_layout source, out;
    mpsx_layout_load(&source, &copy->source);
    mpsx_layout_load(&out, &copy->out);
    mpsx_simplify_axes((mpsx_layout *[]){&source, &out}, 2);
    mpsx_view read = mpsx_layout_view(&source);
    if (!reads_all_in_order(&read, result) ||
        !mpsx_try_reshape(&out, result->rank, result->shape) || !has_aligned_rows(&out) ||
        may_clobber_sources(writer, &out)) {
        return false;
    }
    mpsx_change_operand(ir, result, &out);
    return true;
}

void mpsx_fuse_copies(const mpsx_uses *uses) {
    mpsx_ir *ir = uses->ir;
    mpsx_command **commands = mpsx_commands(ir);
    for (int64_t place = uses->first; place < ir->list.count && ir->status == MPSX_OK; place++) {
        if (commands[place] == NULL || commands[place]->op != MPSX_OP_COPY) {
            continue;
        }
        const mpsx_copy_command *copy = &commands[place]->copy;
        int64_t origin = mpsx_find_movable_writer(uses, &copy->source, place);
        if (origin >= 0 && try_redirect(ir, commands[origin], copy)) {
            commands[place] = commands[origin];
            commands[origin] = NULL;
        }
    }
}
